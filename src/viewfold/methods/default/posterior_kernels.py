"""`Aggregator.aggregate` in Numba. A query's pool holds the hypotheses of all its branches on one axis."""

import math

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.jit import compile_kernel, compile_subroutine
from viewfold.core.results import Posterior, Rejection
from viewfold.core.subroutines import add_logs, compute_dot, scale_in_place
from viewfold.methods.default.branch_id import CATEGORY
from viewfold.methods.default.search import is_same_pose

_MIN_LOG_MASS = -600.0  # Relative to the best hypothesis. Lower masses would underflow.
_MIN_MASS = math.exp(_MIN_LOG_MASS)
_MIN_SHARE = 1e-9  # That negative examples leave. It is positive, since a probability of 0 marks an absent hypothesis.
_CATEGORY = int(CATEGORY)
_POOR_FIT, _AMBIGUOUS, _IGNORED = int(Rejection.POOR_FIT), int(Rejection.AMBIGUOUS), int(Rejection.IGNORED)


@compile_kernel
def fill_posterior(
    plain_pool: tuple,
    log_odds: Floats,
    cover: int,
    radius_scales: Floats,
    category_prior: float,
    threshold: float,
    plain_posterior: tuple,
    best_captures: Ints,
) -> None:
    """Fill a `Posterior`, whose uncertainty is that of the best mode alone.

    plain_pool: each hypothesis's label, manifold, category, symmetry, pose and widths: (query_count, pool_size, ...).
    """
    labels, manifolds, categories, symmetries, poses, all_widths_deg = plain_pool
    out = Posterior(*plain_posterior)
    pool_size, hypothesis_count = labels.shape[1], log_odds.shape[2] - 1
    instance_count = min(_CATEGORY * hypothesis_count, pool_size)  # The instances' hypotheses come first.
    unmerged, masses, widths_deg = np.empty(pool_size), np.empty(pool_size), np.empty(pool_size)
    leaders, order = np.empty(pool_size, np.int64), np.empty(hypothesis_count, np.int64)
    is_instance = np.empty(pool_size, np.bool_)
    is_best_instance, is_best_category = np.empty(pool_size, np.bool_), np.empty(pool_size, np.bool_)
    for q in range(len(labels)):
        log_negative, log_none = _compute_masses(log_odds[q], unmerged)
        log_null = add_logs(log_negative, log_none)
        _merge_modes(unmerged, manifolds[q], poses[q], hypothesis_count, instance_count, cover, leaders, masses)
        for i in range(pool_size):
            is_instance[i] = i < instance_count
            # Under continuous symmetry, a mode's width excludes the unconstrained direction.
            widths_deg[i] = all_widths_deg[q, i, 1 if symmetries[q, i] == 0 else 0]
        best_label = labels[q, _find_largest(masses, is_instance)]
        for i in range(pool_size):
            is_best_instance[i] = is_instance[i] and labels[q, i] == best_label
        out.familiarity[q] = familiarity = _compute_log_odds(masses, is_best_instance, log_null)
        out.instance_logits[q] = _compute_log_odds(masses, is_instance, log_null)
        is_known = familiarity >= threshold

        # The list holds either the instances' hypotheses or the categories'.
        instance_mass, category_mass = _split_mass(masses, is_instance)
        out.is_category_level[q] = is_category_level = not is_known and category_mass > instance_mass
        start, stop = (instance_count, pool_size) if is_category_level else (0, instance_count)
        _rank_hypotheses(masses, start, stop, order, out.probabilities[q])
        best = order[0]
        for i in range(pool_size):
            is_best_category[i] = categories[q, i] == categories[q, best] and categories[q, i] >= 0
        category_logit = -np.inf
        if categories[q, best] >= 0 and category_mass > 0:
            category_logit = _compute_log_odds(masses, is_best_category, log_null - category_prior)
        is_named_by_category = is_category_level or (not is_known and category_logit > -np.inf)
        has_name = is_best_category if is_named_by_category else is_best_instance

        share = max(_compute_sigmoid(math.log(instance_mass + category_mass) - log_negative), _MIN_SHARE)
        out.name_probabilities[q] = 0
        for rank in range(hypothesis_count):
            i = order[rank]
            out.captures[q, rank] = -1 if is_category_level else manifolds[q, i]
            out.categories[q, rank] = categories[q, i]
            _average_poses(i, leaders, unmerged, poses[q], widths_deg, out.poses[q, rank])
            out.radii_deg[q, rank] = radius_scales[i // hypothesis_count] * widths_deg[i]
            out.probabilities[q, rank] *= share
            out.name_probabilities[q] += out.probabilities[q, rank] if has_name[i] else 0.0
        out.category_logits[q] = category_logit
        out.confidences[q] = _compute_sigmoid(familiarity if is_known else category_logit)
        out.rejections[q] = _AMBIGUOUS if out.instance_logits[q] >= threshold else _POOR_FIT
        if log_negative > max(log_none, 0.0):
            out.rejections[q] = _IGNORED
        out.symmetries[q] = symmetries[q, best]
        out.uncertainty_deg[q] = 180.0 if out.radii_deg[q, 0] > 180 else out.radii_deg[q, 0]  # It may be NaN.
        out.branches[q] = best // hypothesis_count
        # A new instance's best guess is the most probable capture of its category, or -1 if none is listed.
        guess = _find_largest(masses[:instance_count], is_best_category) if is_category_level else best
        best_captures[q] = manifolds[q, guess] if guess >= 0 else -1


@compile_subroutine
def _compute_masses(log_odds: Floats, masses: Floats) -> tuple[float, float]:
    """Fill `masses`, relative to the largest. Return the log masses of the negative examples and of "none of them"."""
    branch_count, hypothesis_count = len(log_odds), log_odds.shape[1] - 1
    log_scale = log_negative = -np.inf
    for branch in range(branch_count):
        log_negative = add_logs(log_negative, log_odds[branch, -1])
        for i in range(hypothesis_count):
            log_scale = max(log_scale, log_odds[branch, i])
    for branch in range(branch_count):
        for i in range(hypothesis_count):
            mass = math.exp(max(log_odds[branch, i] - log_scale, _MIN_LOG_MASS))
            masses[branch * hypothesis_count + i] = mass if log_odds[branch, i] > -np.inf else 0.0
    return log_negative - log_scale, -log_scale


@compile_subroutine
def _merge_modes(
    masses: Floats,
    captures: Ints,
    poses: Floats,
    hypothesis_count: int,
    instance_count: int,
    cover: int,
    leaders: Ints,
    totals: Floats,
) -> None:
    """Where branches found one capture at one pose, make the more probable their leader, with their total mass."""
    totals[:] = 0
    for i in range(len(masses)):
        leader = i
        for j in range(instance_count if i < instance_count else 0):
            is_larger = masses[j] > masses[leader] or (masses[j] == masses[leader] and j < leader)
            is_eligible = is_larger and captures[j] == captures[i] and j // hypothesis_count != i // hypothesis_count
            if is_eligible and is_same_pose(poses[i], poses[j], cover):
                leader = j
        leaders[i] = leader
        totals[leader] += masses[i]


@compile_subroutine
def _average_poses(leader: int, leaders: Ints, masses: Floats, poses: Floats, widths_deg: Floats, mean: Floats) -> None:
    """Weight a mode's poses by their precision. Both branches see one image, so the less probable counts half."""
    mean[:] = 0
    for i in range(len(leaders)):
        if leaders[i] == leader and masses[i] > 0:
            weight = (2.0 if i == leader else 1.0) / (widths_deg[i] * widths_deg[i] + 1e-9)
            weight = math.copysign(weight, compute_dot(poses[i], poses[leader]))
            for axis in range(len(mean)):
                mean[axis] += weight * poses[i, axis]
    scale_in_place(mean, 1 / math.sqrt(compute_dot(mean, mean)))


@compile_subroutine
def _rank_hypotheses(masses: Floats, start: int, stop: int, order: Ints, shares: Floats) -> None:
    """Fill in the indices of the largest masses in a range, and their shares. The first repeats if there are fewer."""
    total, previous, previous_key = 0.0, -1, np.inf
    for rank in range(len(order)):
        best, best_key = -1, -np.inf
        for i in range(start, stop):
            # Rounded, since the last bits depend on the batch and must not select among a symmetric object's poses.
            key = np.rint(1e4 * math.log(masses[i])) if masses[i] > 0 else -np.inf
            if key > best_key and (key < previous_key or (key == previous_key and i > previous)):
                best, best_key = i, key
        order[rank] = best if best >= 0 else order[0] if rank else start
        shares[rank] = masses[best] if best >= 0 else 0.0
        total, previous, previous_key = total + shares[rank], best, best_key
    scale_in_place(shares, 1 / total)


@compile_subroutine
def _find_largest(masses: Floats, is_member: Bools) -> int:
    """Return -1 if no member has any mass."""
    best, largest = -1, 0.0
    for i in range(len(masses)):
        if is_member[i] and masses[i] > largest:
            best, largest = i, masses[i]
    return best


@compile_subroutine
def _split_mass(masses: Floats, is_member: Bools) -> tuple[float, float]:
    """Return the mass of the members, and that of the others."""
    inside = outside = 0.0
    for i in range(len(masses)):
        inside += masses[i] if is_member[i] else 0.0
        outside += 0.0 if is_member[i] else masses[i]
    return inside, outside


@compile_subroutine
def _compute_log_odds(masses: Floats, is_member: Bools, log_null: float) -> float:
    """Return the log odds of the members against all else. log_null: of what is no hypothesis."""
    inside, outside = _split_mass(masses, is_member)
    return math.log(inside + _MIN_MASS) - add_logs(math.log(outside + _MIN_MASS), log_null)


@compile_subroutine
def _compute_sigmoid(logit: float) -> float:
    return math.exp(-add_logs(0.0, -logit))
