"""Terminal output: results on standard output, progress and errors on standard error."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.text import escape_cell

_SYMMETRY_LABELS = {None: "", 1: "none", 0: "round: its azimuth means nothing"}


def print_line(line: str) -> None:
    print(_escape_text(line, sys.stdout.encoding))


def print_json(value: object) -> None:
    print(json.dumps(value))


def print_csv_row(values: Iterable[object]) -> None:
    """Text is escaped, so that neither a spreadsheet nor a terminal interprets it."""
    cells = [escape_cell(_escape_text(each, sys.stdout.encoding)) if isinstance(each, str) else each for each in values]
    csv.writer(sys.stdout, lineterminator="\n").writerow(cells)


def print_error(message: str) -> None:
    print(_escape_text(f"viewfold: {message}", sys.stderr.encoding), file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[_escape_text(str(cell), sys.stdout.encoding) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_summary(model_info: dict[str, Any], first_row: int = 0, max_rows: int | None = None) -> None:
    """Print the captures and the advice in `Model.info()`. Empty columns are omitted."""
    rows = model_info["instances"][first_row:]
    headings = "instance", "category", "capture", "views", "up", "azimuth", "elevation", "roll"
    table: list[tuple[Any, ...]] = [(*headings, "held-out error", "widest gap", "looks like", "symmetry", "size")]
    for row in rows[:max_rows]:
        labels = row["instance"], row["category"], row["capture"]
        error = "" if row["held_out_deg"] is None else f"{row['held_out_deg']:.1f}°"
        gap = f"{row['widest_gap_deg'][1] - row['widest_gap_deg'][0]:.0f}°" if row["widest_gap_deg"] else ""
        symmetry = _SYMMETRY_LABELS.get(row["symmetry"], f"{row['symmetry']}-fold")
        symmetry = _format_symmetry_axes(row["symmetry_axes"]) if row["symmetry_axes"] and row["up_axis"] else symmetry
        ranges = [_format_range_deg((row["pose_range_deg"] or {}).get(angle)) for angle in headings[-3:]]
        appearance = row["looks_like"], symmetry, _format_size(row["size"])
        appearance = (*appearance[:2], f"{row['diameter_px']} px") if "diameter_px" in row else appearance
        table.append((*labels, row["n_views"], row["up_axis"], *ranges, error, gap, *appearance))
    columns = [[cell or "" for cell in column] for column in zip(*table, strict=True) if any(column[1:])]
    print_table(zip(*columns, strict=True))
    if max_rows is not None and len(rows) > max_rows:
        print_line(f"and {len(rows) - max_rows} more, which `viewfold info` lists")
    if up_axes := sorted({row["up_axis"] for row in rows if row["up_axis"]}):
        remedy = "`viewfold render` shows the result, and --up changes it (Blender's OBJ files need --up y)"
        print_line(f"Meshes were rendered with {' or '.join(up_axes)} up; {remedy}.")
    if metric_count := len({row["instance"] for row in rows if row["has_metric_pose"]}):
        print_line(f"With --camera or --intrinsics, {format_count(metric_count, 'object')} can be posed in metres.")
    if unitless_count := sum(bool(row["up_axis"] and row["size"] and not row["size"]["units"]) for row in rows):
        meshes = "1 mesh states" if unitless_count == 1 else f"{unitless_count} meshes state"
        print_line(f"{meshes} no units, so there is no pose in metres; fit with --mesh-units mm, cm, m or in.")
    if model_info["has_detector"]:
        print_line("It has a detector: `viewfold scene` finds these objects in whole colour frames.")
    if model_info["method"] == "in-plane":
        print_line("The model file holds each part's photo. `viewfold scene` finds these parts in whole frames.")
    elif image_count := model_info["n_stored_images"]:
        print_line(f"The model file holds {format_count(image_count, 'image')}; fit --no-views stores none.")
    if model_info["recalibration"]:
        print_line(format_recalibration(model_info["recalibration"]))
    _print_suspects(model_info["suspect_views"], max_rows)
    for line in model_info["advice"]:
        print_line(line)


def _print_suspects(suspects: list[dict[str, Any]], max_count: int | None) -> None:
    for suspect in suspects[:max_count]:
        print_line(f"Suspect: {suspect['text']}.")
    if max_count is not None and len(suspects) > max_count:
        print_line(f"and {len(suspects) - max_count} more, which `viewfold info` lists")


def format_recalibration(recalibration: dict[str, Any] | None) -> str:
    """recalibration: as in `Model.info()`."""
    if recalibration is None:
        return "The model has no recalibration."
    known = format_count(recalibration["n_known_images"], "known image")
    ignored = format_count(recalibration["n_ignored_images"], "ignored image")
    factor = recalibration["uncertainty_factor"]
    scaling = "" if factor == 1 else f"; uncertainties are scaled by {factor:.2f}"
    return f"Recalibrated with {known} and {ignored}{scaling}."


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@contextmanager
def show_progress(is_enabled: bool = True) -> Iterator[Progress]:
    """Yield a callback that draws a progress bar for each step, if standard error is a terminal."""
    if not (is_enabled and sys.stderr.isatty()):
        yield ignore_progress
        return
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, rich.progress.TaskID] = {}

        def update_bar(step: str, completed: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(step)
            bars.update(tasks[step], completed=completed, total=total)

        yield update_bar


def _format_symmetry_axes(axes: list[dict[str, Any]]) -> str:
    axis, order = axes[0]["axis"], axes[0]["order"]
    name = "xyz"[axis.index(1)] if 1 in axis else " ".join(f"{value:g}" for value in axis)
    others = f", and {len(axes) - 1} more" if len(axes) > 1 else ""
    return f"{f'{order}-fold' if order else 'round'} about {name}{others}"


def _format_size(size: dict[str, Any] | None) -> str:
    from viewfold.pipeline.sizes import ObjectSize  # It imports OpenCV, which `viewfold --help` does not need.

    return str(ObjectSize(**size)) if size else ""


def _format_range_deg(range_deg: Sequence[float] | None) -> str:
    return " to ".join(dict.fromkeys(f"{angle:z.0f}°" for angle in range_deg or ()))


def _escape_text(text: str, encoding: str | None) -> str:
    """Escape control characters and whatever `encoding` cannot represent, since names come from untrusted files."""
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
