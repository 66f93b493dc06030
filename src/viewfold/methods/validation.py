"""What a calibrated method reports about its own cross-validation."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, concatenate_tables, select_rows
from viewfold.core.devices import UNSAVED


class QueryKind(IntEnum):
    """The ground truth of a validation query. Model files store these values."""

    KNOWN = 0
    SIMILAR = 1
    UNKNOWN = 2  # A real object of no category that the fold trained on.
    HARD_NEGATIVE = 3  # A training view, warped and recoloured. It must not be known, but may be similar.
    SYNTHETIC_NEGATIVE = 4


class CalibrationCheck(NamedTuple):
    """A row for each validation query, scored by a calibration that was fitted without it."""

    kinds: Ints
    is_augmented: Bools
    is_render: Bools
    is_accepted: Floats  # 1 if the status is `known`, else 0.
    is_correct: Floats  # 1 if the best instance is the true one.
    confidences: Floats
    is_covered: Floats  # 1 if the true pose lies within the uncertainty; NaN without an uncertainty.


@dataclass(frozen=True)
class HeldOutViews:
    """A row for each held-out view, with the clean instance branch's prediction. Errors are modulo symmetry."""

    captures: Ints
    poses: Floats
    predicted_captures: Ints
    predicted_poses: Floats
    errors_deg: Floats
    is_nearest_correct: Bools  # Of the nearest-neighbour baseline.
    nearest_errors_deg: Floats  # NaN for added captures, since the other captures' views are not stored.

    def find_correct_names(self, capture_instances: Ints) -> Bools:
        return capture_instances[self.predicted_captures] == capture_instances[self.captures]

    def reindex_captures(self, new_indices: Ints) -> Self:
        """Drop the rows that refer to a capture whose new index is -1."""
        captures, predicted = new_indices[self.captures], new_indices[self.predicted_captures]
        table = replace(self, captures=captures, predicted_captures=predicted)
        return select_rows(table, (captures >= 0) & (predicted >= 0))


class Flag(IntEnum):
    """Why a training view may interest the user."""

    SUSPECT = 0  # Another label fits it far better. Its score is the ratio of the two labels' energies.
    MISNAMED = 1  # When it was held out. Its score, and the next one's, is the pose error in degrees.
    POSE_ERROR = 2


@dataclass(frozen=True)
class FlaggedViews:
    flags: Ints
    views: Ints  # Indices into the `TrainingSet`.
    predicted_captures: Ints
    predicted_poses: Floats
    scores: Floats


@dataclass(frozen=True)
class ValidationReport:
    """A row for each capture."""

    errors_deg: Floats  # The median, modulo symmetry; NaN if no view could be held out.
    confused_captures: Ints  # The capture of another instance that most often had a similar energy, or -1.
    confusion_rates: Floats
    was_added: Bools  # After the projections were fitted.
    held_out: HeldOutViews | None = None
    flagged: FlaggedViews | None = field(default=None, metadata=UNSAVED)
    """Of the fit or addition that returned this report. The caller names these views, and stores those it needs."""

    @classmethod
    def create_empty(cls, row_count: int) -> Self:
        return cls(np.full(row_count, np.nan), np.full(row_count, -1), np.zeros(row_count), np.zeros(row_count, bool))

    def append_captures(self, extended: ValidationReport) -> ValidationReport:
        """extended: has an empty row for each capture of this report, and then the rows of the added captures."""
        added = slice(len(self.was_added), None)
        tables = [report.held_out for report in (self, extended) if report.held_out]
        return ValidationReport(
            np.append(self.errors_deg, extended.errors_deg[added]),
            np.append(self.confused_captures, extended.confused_captures[added]),
            np.append(self.confusion_rates, extended.confusion_rates[added]),
            np.append(self.was_added, np.ones_like(extended.was_added[added])),
            concatenate_tables(tables) if tables else None,
        )

    def expand_captures(self, captures: Ints, capture_count: int) -> ValidationReport:
        """Return `capture_count` rows: those of this report at the indices `captures`, and the others empty."""
        report = ValidationReport.create_empty(capture_count)
        report.errors_deg[captures] = self.errors_deg
        report.confused_captures[captures] = np.append(captures, -1)[self.confused_captures]
        report.confusion_rates[captures] = self.confusion_rates
        return replace(report, held_out=self.held_out and self.held_out.reindex_captures(captures))

    def remove_captures(self, is_removed: Bools) -> ValidationReport:
        kept = ~is_removed
        new_indices = np.where(kept, np.cumsum(kept) - 1, -1)
        confused = np.append(new_indices, -1)[self.confused_captures[kept]]
        held_out = self.held_out and self.held_out.reindex_captures(new_indices)
        return ValidationReport(
            self.errors_deg[kept], confused, self.confusion_rates[kept], self.was_added[kept], held_out
        )
