"""How well the statuses, confidences and uncertainties are calibrated.

The model's own score was fitted to its cross-validation queries, so results on those would be optimistic. Each half
of the queries is therefore answered by a score that is refitted to the other half.
"""

from typing import Any

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.methods.base import CalibratedMethod, Recalibration
from viewfold.methods.validation import QueryKind

_MIN_KNOWN_QUERIES = 20
_CONFIDENCE_BIN_EDGES = (0.4, 0.6, 0.8, 0.95)
_MIN_QUERIES_PER_BIN = 5


def summarise_calibration(method: CalibratedMethod) -> dict[str, Any] | None:
    check = method.check_calibration()
    if check is None or (is_known := check.kinds == QueryKind.KNOWN).sum() < _MIN_KNOWN_QUERIES:
        return None
    query_groups = {
        "Held-out views": is_known & ~check.is_augmented,
        "Augmented with clutter": is_known & check.is_augmented,
        "Untrained objects of trained categories": check.kinds == QueryKind.SIMILAR,
        "Other untrained objects": check.kinds == QueryKind.UNKNOWN,
        "Trained views, warped and recoloured": check.kinds == QueryKind.HARD_NEGATIVE,
        "Synthetic negatives": check.kinds == QueryKind.SYNTHETIC_NEGATIVE,
    }

    def summarise_group(label: str, is_member: Bools) -> dict[str, Any]:
        return {
            "label": label,
            "n": int(is_member.sum()),
            "is_trained": bool(is_known[is_member].all()),
            "known": _compute_mean(check.is_accepted[is_member]),
            "named": _compute_mean(check.is_correct[is_member & is_known]),
            "covered": _compute_mean(check.is_covered[is_member & is_known]),
        }

    reliability = []
    bin_indices = np.digitize(check.confidences, _CONFIDENCE_BIN_EDGES)
    for bin_index in range(len(_CONFIDENCE_BIN_EDGES) + 1):
        is_in_bin = is_known & (bin_indices == bin_index)
        if (query_count := int(is_in_bin.sum())) >= _MIN_QUERIES_PER_BIN:
            confidence = _compute_mean(check.confidences[is_in_bin])
            reliability.append([confidence, _compute_mean(check.is_correct[is_in_bin]), query_count])
    is_untrained_object = np.isin(check.kinds, (QueryKind.SIMILAR, QueryKind.UNKNOWN))
    is_real = ~check.is_augmented & ~check.is_render
    return {
        "sorts": [summarise_group(label, is_member) for label, is_member in query_groups.items() if is_member.any()],
        "reliability": reliability,
        "covered": _compute_mean(check.is_covered[is_known & is_real]),
        "called_known": _compute_mean(check.is_accepted[is_known & is_real]),
        "strangers_named": _compute_mean(check.is_accepted[is_untrained_object & is_real]),
        "is_recalibrated": method.recalibration != Recalibration(),
    }


def _compute_mean(values: Floats) -> float | None:
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else None
