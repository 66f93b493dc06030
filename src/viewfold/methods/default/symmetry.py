"""Estimate each object's order of rotational symmetry in azimuth, from how its template changes under rotation."""

from functools import partial

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.parallel import map_in_threads
from viewfold.methods.base import Augmenter
from viewfold.methods.default.basis import compute_coverage
from viewfold.methods.default.manifolds import Manifolds
from viewfold.methods.default.templates import compute_cell_energies

_MAX_ORDER = 24
_PROBE_COUNT = 24
_NOISE_FACTOR = 22.0  # Two poses are equivalent if no cell differs by more than this times the mean reshoot noise.
_MAX_CHANGE_RATIO = 0.5  # Of the changes under a symmetric rotation and under half of that rotation.
_EXACT_CHANGE_RATIO = 0.05
_MIN_CONTINUOUS_VIEW_COUNT = 7  # Fewer identical views could be the faces of a prism.
# Repeated halving of 180 degrees includes an odd multiple of the half period of every order up to `_MAX_ORDER`.
_HALVED_ANGLES_DEG = 180 / 2 ** np.arange(_MAX_ORDER.bit_length())
_CONTINUOUS_ANGLES_DEG = np.union1d(_HALVED_ANGLES_DEG, 180 - _HALVED_ANGLES_DEG[1:])  # Supplements sample wide angles.
_MARK_ROTATION_DEG = 60  # It moves a mark out of its cell, but an off-centre object by only half of its wobble.


def find_symmetries(manifolds: Manifolds, augmenter: Augmenter | None) -> Ints:
    """Return each capture's order: 1 for none, 0 for continuous. `augmenter` indexes views as the gallery does."""
    if not manifolds.gallery.space.has_pose:
        return np.ones(len(manifolds.gallery), int)
    return np.array(map_in_threads(partial(_find_order, manifolds, augmenter), range(len(manifolds.gallery))), int)


def _find_order(manifolds: Manifolds, augmenter: Augmenter | None, capture: int) -> int:
    gallery = manifolds.gallery
    templates = manifolds.templates
    poses = gallery.capture_poses[capture]
    probe_views = gallery.capture_views[capture][:: 1 + len(poses) // _PROBE_COUNT]
    coefficients = templates.coefficients[capture].astype(np.float32)

    def rotate_probes(angles_deg: Floats, views: Ints) -> Floats:
        return gallery.space.rotate_azimuth(gallery.view_poses[views], angles_deg[:, None]).reshape(-1, poses.shape[1])

    def describe_rotated(angles_deg: Floats, views: Ints) -> Floats:
        """Return (angle_count, view_count, ...). A mesh is rerendered, since its views vary in lighting and colour."""
        rendered = [augmenter.describe_rotated(view, angles_deg) if augmenter else None for view in views]
        if all(descriptors is not None for descriptors in rendered):
            return np.array(rendered).swapaxes(0, 1)
        design = templates.basis.evaluate(rotate_probes(angles_deg, views)).astype(np.float32)
        return (design @ coefficients).reshape(len(angles_deg), len(views), -1)

    def measure_changes(angles_deg: Floats, views: Ints = probe_views) -> Floats:
        """Return (angle_count, view_count, cell_count)."""
        differences = describe_rotated(angles_deg, views) - unrotated[:, : len(views)]
        return compute_cell_energies(differences, templates.cell_starts)

    unrotated = describe_rotated(np.zeros(1), probe_views)
    mean_energy = float(compute_cell_energies(unrotated, templates.cell_starts).mean())
    tolerance = max(_NOISE_FACTOR * templates.reshoot_noise, 1e-6) * mean_energy
    orders = np.arange(2, max(min(_MAX_ORDER, len(poses)), 2) + 1)
    changes = measure_changes(360 / orders, probe_views[:1]).max(axis=(1, 2))  # One view rules out most orders.
    orders = orders[(changes < 2 * tolerance) | (changes < 2 * _EXACT_CHANGE_RATIO * changes.max())]
    if not len(orders) or len(poses) < 2:
        return 1
    orbits = rotate_probes(np.linspace(0, 360, _PROBE_COUNT, endpoint=False), probe_views)
    if compute_coverage(gallery.space, poses, orbits).mean() < 0.9:
        return 1
    has_few_views = len(poses) < _MIN_CONTINUOUS_VIEW_COUNT
    max_change = np.inf if has_few_views else _compute_worst_change(measure_changes(_CONTINUOUS_ANGLES_DEG))
    if max_change < tolerance * _MAX_CHANGE_RATIO:
        return 0
    is_faint = max_change < tolerance
    if is_faint:  # A dim or backlit prism is told from a cylinder by its period alone, which the views must resolve.
        orders = orders[2 * orders < len(poses)]

    change_ratios = {}
    for order in orders.tolist():
        # The wobble of an off-centre object grows with the angle, so the half steps on both sides are compared.
        before, full_step, after = measure_changes(360 / order * np.array([0.5, 1, 1.5]))
        half_step = (before + after) / 2
        # The mean over cells shows a faint period through noise, and the worst cell shows that of a small feature.
        ratio = min(pool(full_step) / max(pool(half_step), 1e-30) for pool in (np.mean, _compute_worst_change))
        if not has_few_views and ratio >= _MAX_CHANGE_RATIO:
            continue
        full_steps = measure_changes(360 / order * np.arange(1, order // 2 + 1))
        if not has_few_views and full_steps.mean(axis=(1, 2)).max() >= half_step.mean():
            continue
        change = _compute_worst_change(full_steps[: max(order * _MARK_ROTATION_DEG // 360, 1)])
        is_exact = not templates.reshoot_noise and change < _EXACT_CHANGE_RATIO * _compute_worst_change(half_step)
        if is_exact or change < tolerance:
            change_ratios[order] = ratio
    if not change_ratios:
        return 0 if is_faint else 1
    return _select_order(change_ratios)


def _compute_worst_change(changes: Floats) -> float:
    """changes: (..., view_count, cell_count). One mark breaks a symmetry, so this is the worst cell, in some views."""
    return float(np.quantile(changes.max(axis=-1), 0.9, axis=-1).max())


def _select_order(change_ratios: dict[int, float]) -> int:
    """Return the best-fitting order, refined by its best multiples. A faint sixfold part nearly fits order 7 too."""
    order = 1
    while multiples := [each for each in change_ratios if each > order and each % order == 0]:
        order = min(multiples, key=change_ratios.__getitem__)
    return order
