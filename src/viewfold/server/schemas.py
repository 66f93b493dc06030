"""The models of query options and responses, from which FastAPI generates the OpenAPI schema."""

from collections.abc import Callable
from dataclasses import fields
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from viewfold.core.results import Answer

# Both `box=1,2,3,4` and `box=1&box=2&box=3&box=4`, which clients generated from the schema send.
_SPLIT_COMMAS = BeforeValidator(lambda values: ",".join(values).split(","))
_Number = Annotated[float, Field(gt=-1e9, lt=1e9)]
_FourNumbers = Annotated[tuple[_Number, _Number, _Number, _Number], _SPLIT_COMMAS]
_Numbers = Annotated[tuple[_Number, ...], _SPLIT_COMMAS]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    closed_set: bool = False
    """Assume that the object is of a trained category, and always give the best guess."""
    caution: float = Field(0.5, ge=0.001, le=0.999)
    """How probable a trained object must be for a name to be given."""
    name: str | None = Field(None, max_length=1000)
    """Returned as the answer's `image`. By default the file name in a form, or null."""
    intrinsics: _FourNumbers | None = None
    """The camera's fx,fy,cx,cy in pixels. Poses are then for its axes, wherever the box lies."""
    distortion: _Numbers | None = None
    """The lens's k1,k2,p1,p2[,k3,...] in OpenCV's order, with `intrinsics`."""
    depth_scale: float | None = Field(None, ge=1e-9, le=1e3)
    """Metres per unit of depth. By default integers are millimetres, and floats are metres."""

    @model_validator(mode="wrap")
    @classmethod
    def reject_first_error(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        """Raise a one-line message instead of FastAPI's list of errors."""
        try:
            return validate(values)
        except ValidationError as error:
            details = error.errors()[0]
            option = "".join(map(str, details["loc"][:1]))[:40]
            reason = "Too few numbers" if details["type"] == "missing" else details["msg"]
            remedy = f"/openapi.json explains {', '.join(cls.model_fields)}"
            raise HTTPException(422, f"the option {option!r}: {reason}; {remedy}.") from error


class PredictOptions(Options):
    box: _FourNumbers | None = None
    """The object's left,top,width,height in pixels."""


class SceneOptions(Options):
    workspace: _Numbers | None = None
    """x0,x1,y0,y1,z0,z1 in metres. Objects outside this box are ignored."""
    robot_from_camera: Annotated[_Numbers, Field(min_length=16, max_length=16)] | None = None
    """A 4x4 matrix in row-major order. The workspace and the answers are then in the robot's frame."""
    pixel_size_mm: float | None = Field(None, ge=1e-6, le=1e3)
    """For an in-plane model: the millimetres in a pixel."""
    homography: Annotated[_Numbers, Field(min_length=9, max_length=9)] | None = None
    """For an in-plane model: a 3x3 matrix in row-major order, from pixels to millimetres."""
    keep_together: bool = False
    """Do not split touching objects."""
    sequence: str | None = Field(None, max_length=100)
    """Any name. Objects keep their `track_id` over the frames that are sent with the same name."""
    time_s: _Number | None = None
    """The frame's time in its sequence. A model's detector then runs on some frames only, which is faster."""


@lru_cache(16)
def parse_predict_options(query_string: bytes) -> PredictOptions:
    """Cached, since a client repeats its options and FastAPI's own parsing takes as long as a prediction."""
    query = QueryParams(query_string)
    sequences = {name: query.getlist(name) for name in ("box", "intrinsics", "distortion") if name in query}
    return PredictOptions.model_validate(dict(query) | sequences)


_ANSWER_FIELDS: dict[str, Any] = {
    field.name: (field.type, ...) for field in fields(Answer) if field.name in Answer(None, "error").as_dict()
}
AnswerJson: Any = create_model("Answer", **_ANSWER_FIELDS)


class _Preview(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    preview: str
    """The upright frame, at most 960 pixels on a side, as a JPEG data URL. Outlines and a scene's objects are drawn."""
    frame_size: tuple[int, int]
    """The width and height of the upright frame, to which boxes refer."""


class SceneExplanation(_Preview):
    model_id: str
    answers: list[AnswerJson]
    """The preview labels each with its `track_id`, or else with its number in this list, from 1."""
    advice: list[str | None]
    """For each answer: what to try, if it is `unknown`."""


class Explanation(_Preview):
    answer: AnswerJson
    advice: str | None
    """What to try, if the answer is `unknown`."""
    seen: str
    """The image region that the model used, as a JPEG data URL."""
    expected: str | None
    """The named object, rendered at the predicted pose."""
    posterior: list[list[float]] | None
    """The most probable poses of the model's grid. Each row holds the angles in degrees, then the probability."""
