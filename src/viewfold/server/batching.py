"""Run inference off the event loop. Concurrent requests with small images are batched, which raises throughput."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException

from viewfold.core.parallel import get_thread_count
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.pipeline.model import Model
from viewfold.server.access import Limits
from viewfold.server.schemas import Options, PredictOptions
from viewfold.server.uploads import Upload, get_status_code

type _Job = tuple[Upload, PredictOptions]
type _Outcome = Answer | tuple[int, str] | None
"""An answer; a status code and message (an exception would keep the batch in memory); or None to run the job alone."""

_MAX_BATCH_SIZE = 32
_MAX_BATCHED_BYTES = 64_000
_MAX_BATCHED_MEGAPIXELS = 0.5


class Dispatcher:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model = model
        self._limits = limits
        self._batch_limits = Limits(limits.megabytes, min(limits.megapixels, _MAX_BATCHED_MEGAPIXELS))
        self._pool = ThreadPoolExecutor(min(get_thread_count(), 8))  # Bounds how many large images are decoded at once.
        self._batch_pool = ThreadPoolExecutor(1)  # Separate, so that small images never queue behind large ones.
        self._queue: list[tuple[_Job, asyncio.Future[_Outcome]]] = []
        self._drain_task: asyncio.Task[None] | None = None

    async def run_in_pool[Result](self, function: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._pool, function)

    async def predict(self, upload: Upload, options: PredictOptions) -> Answer:
        content = upload.image.content if upload.image else upload.body
        if content and len(content) <= _MAX_BATCHED_BYTES and upload.depth is None:
            future = asyncio.get_running_loop().create_future()
            self._queue.append(((upload, options), future))
            if self._drain_task is None or self._drain_task.done():
                self._drain_task = asyncio.create_task(self._drain_queue())
            outcome = await future
            if isinstance(outcome, Answer):
                return outcome
            if outcome:
                raise HTTPException(*outcome)
        return await self.run_in_pool(lambda: self.predict_view(self.read_view(upload, options), options))

    def read_view(self, upload: Upload, options: Options) -> View:
        return upload.to_view(options, self._limits, self._model.reads_depth)

    def predict_view(self, view: View, options: PredictOptions) -> Answer:
        return self._model.predict(view, closed_set=options.closed_set, caution=options.caution)

    async def _drain_queue(self) -> None:
        while self._queue:
            jobs, futures = zip(*self._queue[:_MAX_BATCH_SIZE], strict=True)
            del self._queue[:_MAX_BATCH_SIZE]
            try:
                outcomes = await asyncio.wrap_future(self._batch_pool.submit(self._predict_batch, jobs))
            except Exception:  # A custom descriptor may raise for one image. Run alone, only that request fails.
                outcomes = [None] * len(jobs)
            for future, outcome in zip(futures, outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)

    def _predict_batch(self, jobs: tuple[_Job, ...]) -> list[_Outcome]:
        outcomes: list[_Outcome] = [None] * len(jobs)
        groups: dict[tuple[bool, float], dict[int, View]] = defaultdict(dict)
        for index, (upload, options) in enumerate(jobs):
            try:
                view = upload.to_view(options, self._batch_limits, self._model.reads_depth)
                if view.depth is None:  # A small file may hold a large cloud.
                    groups[options.closed_set, options.caution][index] = view
            except HTTPException as error:
                if error.status_code != 413:  # An image that is too large for a batch may be within the real limit.
                    outcomes[index] = error.status_code, error.detail
        for (closed_set, caution), views in groups.items():
            answers = self._model.predict(list(views.values()), closed_set=closed_set, caution=caution)
            for index, answer in zip(views, answers, strict=True):
                outcomes[index] = (get_status_code(answer.error), answer.error) if answer.error else answer
        return outcomes
