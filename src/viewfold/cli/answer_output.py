"""Print answers as text, JSON or CSV, each as it comes, and check them against what is expected."""

import sys
from collections.abc import Sequence
from typing import Any

from viewfold.cli.console import print_csv_row, print_error, print_json, print_line
from viewfold.cli.exit_status import EXIT_CHECK_FAILED
from viewfold.core.results import Answer

_VECTOR_COLUMNS = {
    "quaternion_wxyz": ("qw", "qx", "qy", "qz"),
    "box": ("box_x", "box_y", "box_width", "box_height"),
    "position_m": ("x_m", "y_m", "z_m"),
    "position_px": ("x_px", "y_px"),
    "origin_m": ("origin_x_m", "origin_y_m", "origin_z_m"),
    "deviation_at_px": ("deviation_x_px", "deviation_y_px"),
}
_CSV_FIELDS = (
    *("image", "time_s", "track_id", "status", "instance", "category", "capture", "passed", "failure"),
    *("azimuth_deg", "elevation_deg", "roll_deg", "uncertainty_deg", "symmetry", "position_m", "position_px"),
    *("deviation_m", "deviation_px", "deviation_at_px", "origin_m", "quaternion_wxyz", "uncertainty_m"),
    *("confidence", "familiarity", "box", "is_cut_off", "object_count", "reason", "error", "model_id"),
)


class AnswerPrinter:
    def __init__(self, as_json: bool, as_csv: bool) -> None:
        self.is_text = not (as_json or as_csv)
        self._as_json = as_json
        self._has_errors = self._has_failures = False
        if as_csv:
            print_csv_row([column for name in _CSV_FIELDS for column in _VECTOR_COLUMNS.get(name, [name])])

    @property
    def exit_status(self) -> int:
        return EXIT_CHECK_FAILED if self._has_failures else int(self._has_errors)

    def print_answer(self, answer: Answer, text: str) -> None:
        """text: the line to print without --json or --csv."""
        self._has_errors |= bool(answer.error)
        self._has_failures |= answer.passed is False
        if self._as_json:
            print_json(answer.as_dict())
        elif not self.is_text:
            print_csv_row(_list_cells(answer))
        elif not answer.error:
            print_line(text)
        if answer.error:
            print_error(answer.error)
        if not self._as_json or answer.time_s is not None:  # A log's or a camera's reader waits for each answer.
            sys.stdout.flush()


def _list_cells(answer: Answer) -> Sequence[Any]:
    matrix = answer.robot_from_object or answer.camera_from_object
    values = {name: getattr(answer, name, None) for name in _CSV_FIELDS}
    values["origin_m"] = matrix and [row[3] for row in matrix[:3]]
    cells = []
    for name, value in values.items():
        if name not in _VECTOR_COLUMNS:
            cells.append(value)
        else:
            cells += [None] * len(_VECTOR_COLUMNS[name]) if value is None else value
    return cells
