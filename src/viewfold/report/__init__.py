"""A self-contained HTML report on a model's objects, accuracy and calibration."""

import os
from typing import Any, get_args

from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress, get_thread_count, ignore_progress, share_blas_threads
from viewfold.io.atomic import check_replaceable, write_atomically
from viewfold.io.html import build_page
from viewfold.pipeline.listed_views import ListingKind
from viewfold.pipeline.model import Model
from viewfold.report.calibration import summarise_calibration
from viewfold.report.geometry import Geometry
from viewfold.report.held_out import summarise_held_out_views
from viewfold.report.listed_views import describe_listed_views
from viewfold.report.objects import describe_captures
from viewfold.report.test_results import summarise_test_results
from viewfold.report.verdict import decide_verdict
from viewfold.sources import Data

__all__ = ["report_facts", "write_report"]


def write_report(
    model: Model,
    path: str | os.PathLike[str],
    *,
    test: Data | None = None,
    title: str = "Model",
    progress: Progress = ignore_progress,
) -> None:
    """Write the report. Sections that the model has no data for are omitted.

    test: labelled views that the model was not fitted to, as for `evaluate`. The report shows those that fail.
    """
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"{path}: is not the name of an HTML file; end it with .html.")
    check_replaceable(path)
    write_atomically(path, build_page(__name__, report_facts(model, progress, test=test) | {"title": title}).encode())


def report_facts(model: Model, progress: Progress = ignore_progress, *, test: Data | None = None) -> dict[str, Any]:
    """Return the report's content as JSON values."""
    model_info = model.info()
    geometry = Geometry(model)
    method = model.calibrated_method
    test_results = None if test is None else summarise_test_results(model, test, progress)
    with share_blas_threads(get_thread_count()):
        descriptions = describe_captures(model, geometry, progress)
    rows = zip(model_info.pop("instances"), descriptions, *geometry.project_all_captures(), strict=True)
    facts = model_info | {
        "objects": [row | description | {"style": style, "curve": curve} for row, description, style, curve in rows],
        "held_out": method and summarise_held_out_views(model, method),
        "calibration": method and summarise_calibration(method),
        "listed_views": {kind: describe_listed_views(model, kind) for kind in get_args(ListingKind.__value__)},
        "test": test_results,
    }
    return facts | {"verdict": decide_verdict(facts)._asdict()}
