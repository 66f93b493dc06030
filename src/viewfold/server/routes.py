"""The HTTP routes. Each is a thin wrapper around the Python API, and returns the same JSON as the command line."""

import json
import threading
from functools import lru_cache, partial
from importlib.metadata import version
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from viewfold.core.errors import InputError
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.io.html import build_page
from viewfold.pipeline.model import Model
from viewfold.pipeline.scene import Scene
from viewfold.pipeline.scenes import Tabletop
from viewfold.server.access import Limits
from viewfold.server.batching import Dispatcher
from viewfold.server.explanation import explain_answer, explain_scene
from viewfold.server.middleware import AccessMiddleware, create_error_response
from viewfold.server.schemas import (
    AnswerJson,
    Explanation,
    PredictOptions,
    SceneExplanation,
    SceneOptions,
    parse_predict_options,
)
from viewfold.server.uploads import FORM_BODY, IMAGE_BODY, Upload, get_status_code

_MAX_SEQUENCES = 64
_ERRORS: dict[int | str, Any] = {"4XX": {"model": AnswerJson, "description": "An `error` answer."}}


def build_app(model: Model, token: str | None, limits: Limits) -> FastAPI:
    # FastAPI's documentation pages are disabled, since they load scripts from the internet.
    app = FastAPI(title="viewfold", version=version("viewfold"), docs_url=None, redoc_url=None)
    app.router.generate_unique_id_function = lambda route: route.name
    app.add_middleware(AccessMiddleware, token=token, limits=limits)
    for error_type in (InputError, HTTPException, ClientDisconnect):
        app.add_exception_handler(error_type, partial(_handle_error, limits))
    dispatcher = Dispatcher(model, limits)
    model_info = model.info()
    page = build_page("viewfold.server", {"needs_token": bool(token)})
    get_sequence = lru_cache(_MAX_SEQUENCES)(_Sequence)
    scene_body = IMAGE_BODY if model.finds_objects else FORM_BODY
    # Warm up: the first prediction compiles kernels and builds tables.
    model.predict([View(np.zeros((32, 32, 3), np.uint8), box=(0, 0, 32, 32), depth=np.ones((32, 32), np.float32))])
    if model.finds_objects:
        model.find(np.zeros((32, 32, 3), np.uint8))

    @app.post("/predict", response_model=AnswerJson, responses=_ERRORS, openapi_extra=IMAGE_BODY)
    async def predict(request: Request, options: Annotated[PredictOptions, Query()]) -> Response:
        """The category, instance and pose in one image."""
        answer = await dispatcher.predict(await Upload.from_request(request), options)
        return _create_json_response(answer.as_dict())

    async def predict_directly(request: Request) -> Response:
        return await predict(request, parse_predict_options(request.scope["query_string"]))

    # For throughput, this route bypasses FastAPI's dependency resolution. The one above only provides the schema.
    app.router.routes.insert(0, Route("/predict", predict_directly, methods=["POST"]))

    @app.post("/explain", response_model=Explanation, responses=_ERRORS, openapi_extra=IMAGE_BODY)
    async def explain(request: Request, options: Annotated[PredictOptions, Query()]) -> Response:
        """The same answer, with the pose posterior and the expected view."""
        upload = await Upload.from_request(request)

        def explain_upload() -> dict[str, Any]:
            view = dispatcher.read_view(upload, options)
            return explain_answer(model, view, dispatcher.predict_view(view, options))

        return _create_json_response(await dispatcher.run_in_pool(explain_upload))

    def recognise_scene(upload: Upload, options: SceneOptions) -> tuple[View, list[Answer]]:
        frame = dispatcher.read_view(upload, options)
        if not model.finds_objects and frame.depth is None:
            raise InputError(
                'a scene needs depth; send a form with a file "depth", and ?intrinsics=fx,fy,cx,cy. '
                "For colour alone, fit the model with --detect."
            )
        open_sequence = get_sequence if options.sequence else _Sequence
        sequence = open_sequence(options.sequence, options.workspace, options.keep_together)
        return frame, sequence.recognise(model, frame, options)

    @app.post("/scene", response_model=list[AnswerJson], responses=_ERRORS, openapi_extra=scene_body)
    async def scene(request: Request, options: Annotated[SceneOptions, Query()]) -> Response:
        """An answer for each object in one frame. A model without a detector needs depth, and a table."""
        upload = await Upload.from_request(request)
        _, answers = await dispatcher.run_in_pool(lambda: recognise_scene(upload, options))
        return _create_json_response([answer.as_dict() for answer in answers])

    @app.post("/explain-scene", response_model=SceneExplanation, responses=_ERRORS, openapi_extra=scene_body)
    async def draw_scene(request: Request, options: Annotated[SceneOptions, Query()]) -> Response:
        """The same answers, and the frame with each object drawn on it."""
        upload = await Upload.from_request(request)
        explanation = await dispatcher.run_in_pool(lambda: explain_scene(model, *recognise_scene(upload, options)))
        return _create_json_response(explanation)

    @app.get("/info", response_model=dict[str, Any])
    async def info() -> Response:
        """What `viewfold info --json` prints."""
        return _create_json_response(model_info)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"token": []}]
    return app


class _Sequence:
    """One client's tracking state. The arguments are its cache key, so changing any of them restarts the tracking."""

    def __init__(self, name: str | None, workspace: tuple[float, ...] | None, keep_together: bool) -> None:
        self._lock = threading.Lock()
        self._name = name
        self._workspace = workspace
        self._scene: Scene | None = None
        self._scene_options: object = None
        self._tabletop = Tabletop(workspace=workspace, split_touching=not keep_together)

    def recognise(self, model: Model, frame: View, options: SceneOptions) -> list[Answer]:
        matrix = None if options.robot_from_camera is None else np.reshape(options.robot_from_camera, (4, 4))
        keywords: dict[str, Any] = {"closed_set": options.closed_set, "caution": options.caution}
        plane: dict[str, Any] = {"pixel_size_mm": options.pixel_size_mm, "homography": options.homography}
        if options.pixel_size_mm or options.homography:
            model.require_flat_parts()
            keywords |= plane
        with self._lock:
            if not model.finds_objects:
                self._tabletop.robot_from_camera = matrix
                return self._tabletop.recognise(model, frame, **keywords)
            if self._scene is None or self._scene_options != keywords:
                self._scene = Scene(model, workspace=self._workspace, keep_tracks=bool(self._name), **keywords)
                self._scene_options = keywords
            self._scene.robot_from_camera = matrix
            return self._scene.update(frame, options.time_s)


def _create_json_response(value: object) -> Response:
    return Response(json.dumps(value), media_type="application/json")


async def _handle_error(limits: Limits, request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = limits.body_size_error if error.detail == "Content Too Large" else error.detail  # From Starlette.
        return create_error_response(error.status_code, message)
    return create_error_response(get_status_code(str(error)), str(error))
