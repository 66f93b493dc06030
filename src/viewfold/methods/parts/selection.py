"""Sections 4.1 to 4.3: the objective on embedded segments, and the part selection that lowers it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, group_indices
from viewfold.methods.parts.segments import SegmentLabels

type Divergences = Callable[[Ints], Floats]  # From segment indices to the `part_divergences` between those segments.

DAMPING = 0.85
_SHARPNESS = 4.0  # The paper's alpha, times a graph's mean divergence.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Trajectories:
    points: Floats  # (segment_count, dimension_count)
    labels: SegmentLabels

    @classmethod
    def from_distances(cls, distances: Floats, labels: SegmentLabels, dimension_count: int) -> Trajectories:
        """Run classical MDS. Segments with no part in common are assigned the mean distance."""
        from scipy.linalg import eigh

        is_finite = np.isfinite(distances)
        squares = np.where(is_finite, distances, distances[is_finite].mean()).astype(float) ** 2
        np.fill_diagonal(squares, 0)
        squares -= squares.mean(axis=0)
        squares -= squares.mean(axis=1, keepdims=True)
        values, vectors = eigh(squares / -2, subset_by_index=(max(len(squares) - dimension_count, 0), len(squares) - 1))
        points = (vectors * np.sqrt(np.maximum(values, 0)))[
            :, ::-1
        ]  # Divergences are not Euclidean: values may be < 0.
        return cls(np.pad(points, ((0, 0), (0, dimension_count - points.shape[1]))), labels)

    @property
    def misalignment(self) -> float:
        """Eq. 9: the mean distance between different instances at one pose."""
        return self._compute_mean_distance(self.labels.classes, self.labels.instances)

    @property
    def expansion(self) -> float:
        """Eq. 10: the mean distance between different poses of one instance."""
        return self._compute_mean_distance(self.labels.instances, self.labels.poses)

    def objective(self, weight: float = 1.0) -> float:
        """Eq. 8, where `weight` is lambda. Lower is better."""
        return self.misalignment - weight * self.expansion

    def _compute_mean_distance(self, same: Ints, different: Ints) -> float:
        first, second = np.nonzero((same[:, None] == same) & (different[:, None] != different))
        return float(np.linalg.norm(self.points[first] - self.points[second], axis=1).sum() / max(len(first), 1))


def part_rank(weights: Floats, is_node: Bools, floor: float) -> Floats:
    """Return PageRank, which is the paper's equation with the damping factor on its first term too. It sums to 1.

    is_node: (part_count, segment_count). weights: (part_count, segment_count, segment_count), the symmetric edges
    between corresponding parts. floor: a positive weight that is added between all nodes.
    """
    nodes = is_node.astype(weights.dtype)[..., None]
    node_count = int(is_node.sum())
    degrees = weights @ nodes + floor * node_count
    ranks = nodes / node_count
    change = np.inf
    while change > _TOLERANCE:
        previous_ranks = ranks
        flows = ranks / degrees
        ranks = nodes * (DAMPING * (weights @ flows + floor * flows.sum()) + (1 - DAMPING) / node_count)
        change = np.abs(ranks - previous_ranks).sum()
    return ranks[..., 0]


def selected(among: Divergences, labels: SegmentLabels, has_part: Bools, shared: float, rare: float) -> Bools:
    """Eq. 11 and 12: keep the parts that instances share at a pose, and of those the ones that differ across poses."""
    is_shared = _select_by_rank(among, labels.classes, labels.instances, has_part, shared, sign=1)
    return _select_by_rank(among, labels.instances, labels.poses, is_shared, rare, sign=-1)


def _select_by_rank(
    get_divergences: Divergences, same: Ints, different: Ints, is_node: Bools, fraction: float, sign: int
) -> Bools:
    """Keep the `fraction` of parts with the highest `sign` * rank, in a graph for each label in `same`."""
    is_kept = is_node.copy()
    for rows in group_indices(same) if fraction < 1 else []:
        nodes = is_node[:, rows]
        # Two segments of one instance at one pose are trivially similar, so they have no edge.
        is_edge = nodes[:, :, None] & nodes[:, None] & (different[rows, None] != different[rows])
        if not is_edge.any():
            continue
        divergences = get_divergences(rows)
        weights = np.exp(divergences * (-_SHARPNESS / (divergences[is_edge].mean() + 1e-6))) * is_edge
        # The floor lets rank flow between parts that do not correspond. Without it each would keep an equal total.
        ranks = sign * part_rank(weights, nodes, weights.sum() / nodes.sum(dtype=np.float32) ** 2)
        is_kept[:, rows] &= ranks >= np.quantile(ranks[nodes], 1 - fraction)
    return is_kept


def select_parts_by_fisher(divergences: Floats, classes: Ints, fraction: float) -> Bools:
    """Section 5.2's FDA baseline: return one set of parts for every pose, (part_count,).

    A pair of segments is a vector of its parts' divergences. Keep the `fraction` of parts with the most weight in the
    direction that maximises the ratio of between-class to within-class pairs.
    """
    from scipy.linalg import eigh

    is_within = classes[:, None] == classes
    pairs = np.nan_to_num(divergences, posinf=0).astype(float)
    within, between = (subset @ subset.T for subset in (pairs[:, is_within], pairs[:, ~is_within]))
    within += (1e-6 * np.trace(within) or 1) * np.eye(len(within))
    weights = eigh(between, within)[1][:, -1]
    weights *= np.sign(weights @ pairs.sum(axis=(1, 2)))  # An eigenvector's sign is arbitrary; make distances positive.
    return weights >= np.quantile(weights, 1 - fraction)
