"""Section 4: an RBF map for each capture, then the SVD across them."""

from collections.abc import Iterable

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError
from viewfold.methods.base import TrainingSet
from viewfold.methods.hma.embedding import Coverage, embed
from viewfold.methods.hma.model import Hma
from viewfold.methods.hma.rbf import RbfMap
from viewfold.methods.hma.settings import HmaSettings
from viewfold.methods.hma.solvers import StyleTensor
from viewfold.methods.manifolds import factorise, sample_farthest_points

# At least 24: holding out one of a few views doubles a gap, which biases cross-validation towards smooth maps.
_CENTRE_COUNTS = (24, 32, 48, 64, 96, 128, 192, 256)
_MAX_ERROR_RATIO = 1.05  # Query time grows with the centre count: take the lowest within this of the minimum error.


def fit_hma(training: TrainingSet, settings: HmaSettings = HmaSettings()) -> Hma:
    points = embed(training.space, training.poses)
    groups = training.group_views_by_capture()
    views: Iterable[tuple[Floats, Floats]] = (_sort_views(points[group], training.describe(group)) for group in groups)
    if settings.n_centres is None:
        views = list(views)  # They are read twice. Otherwise only one capture at a time is in memory.
        rbf = cross_validated_map(views, settings)
    else:
        rbf = RbfMap.from_centres(sample_farthest_points(points, settings.n_centres), settings.kernel, settings.ridge)
    styles, core = factorise(np.stack([rbf.fit(*capture_views) for capture_views in views]), settings.n_styles)
    coverage = Coverage.from_points([points[group] for group in groups])
    # Contiguous, as after loading: the memory layout changes the rounding, which the particle search amplifies.
    styles, core = map(np.ascontiguousarray, (styles, core))
    return Hma(settings, training.space, rbf, StyleTensor(core), styles, training.capture_categories, coverage)


def cross_validated_map(views: list[tuple[Floats, Floats]], settings: HmaSettings) -> RbfMap:
    """Section 6.2: select the centre count. views: the points and descriptors of each capture."""
    centres = sample_farthest_points(np.concatenate([points for points, _ in views]), _CENTRE_COUNTS[-1])
    counts = sorted({min(count, len(centres)) for count in _CENTRE_COUNTS})
    maps = [RbfMap.from_centres(centres[:count], settings.kernel, settings.ridge) for count in counts]
    testable = [(points, descriptors) for points, descriptors in views if len(points) > 1]
    errors = np.array([sum(rbf.compute_leave_one_out_errors(*capture).sum() for capture in testable) for rbf in maps])
    return maps[np.argmax(errors <= _MAX_ERROR_RATIO * errors.min())]


def _sort_views(points: Floats, descriptors: Floats) -> tuple[Floats, Floats]:
    """Sort one capture's views canonically, so that rounding does not depend on the input order."""
    if not np.isfinite(descriptors).all():
        raise InputError("hma: a training descriptor contains NaN or infinity; expected finite numbers.")
    order = np.lexsort(np.hstack([descriptors, points]).T)
    return points[order], descriptors[order]
