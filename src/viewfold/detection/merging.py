"""Discard the regions of walls and furniture, and merge the others into objects."""

from collections import defaultdict

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.detection.regions import Adjacency, RegionFeatures

_MIN_LINE_COUNT = 5
_INSIDE_DISTANCE_M, _OUTSIDE_DISTANCE_M = 0.01, -0.12
_MIN_WALL_M2 = 0.08
_MIN_CONCAVITY = 0.2
_MIN_ENCLOSED_FRACTION = 0.7
_RIM_TOLERANCE_M = 0.012
_MIN_FLOATING_HEIGHT_M = 0.015
_MIN_OBJECT_M2 = 4e-4
_MAX_PART_M2, _MAX_PART_FRACTION = 30e-4, 1 / 3  # A region below both is its neighbour's handle, spout or knob.
_MAX_FRAGMENT_M2, _MIN_HOLE_FRACTION = 60e-4, 0.15  # A glossy can appears as fragments between holes.


def find_background_regions(features: RegionFeatures, edges: list[Adjacency], hull_distances_m: Floats) -> Bools:
    """hull_distances_m: each region's signed distance inside the hull of the visible table.

    The table is visible around an object, except at the table's or the image's edge. A region there is an object if
    it is small and does not touch a background region.
    """
    is_marginal = hull_distances_m < _INSIDE_DISTANCE_M
    is_background = (hull_distances_m < _OUTSIDE_DISTANCE_M) | (is_marginal & (features.areas_m2 > _MIN_WALL_M2))
    contacts = (edge for edge in edges if edge.touching_count >= _MIN_LINE_COUNT or _is_same_surface(edge))
    links = [(edge.region, edge.neighbour) for edge in contacts if is_marginal[edge.region]]
    while reached := [region for region, neighbour in links if is_background[neighbour] and not is_background[region]]:
        is_background[reached] = True
    return is_background


def merge_regions(features: RegionFeatures, edges: list[Adjacency]) -> Ints:
    """Return each region's union-find root, which identifies its object."""
    parents = list(range(len(features.areas_m2)))
    areas_m2 = features.areas_m2.tolist()
    edges_by_region = defaultdict(list)
    for edge in edges:
        edges_by_region[edge.region].append(edge)

    def find_root(region: int) -> int:
        while parents[region] != region:
            region = parents[region]
        return region

    def merge_sets(first: int, second: int) -> None:
        small, large = sorted((find_root(first), find_root(second)), key=areas_m2.__getitem__)
        if small != large:
            parents[small] = large
            areas_m2[large] += areas_m2[small]
            edges_by_region[large] += edges_by_region.pop(small, [])

    rim_edges = [edge for group in edges_by_region.values() for edge in _find_rim_edges(features, group)]
    for edge in rim_edges + [edge for edge in edges if _is_same_surface(edge) or _is_same_container(features, edge)]:
        merge_sets(edge.region, edge.neighbour)
    has_holes = (features.hole_fractions > _MIN_HOLE_FRACTION).tolist()
    for region in np.argsort(features.areas_m2).tolist():
        root = find_root(region)
        area_m2 = areas_m2[root]
        if area_m2 > _MAX_FRAGMENT_M2:
            continue
        # A compact region that reaches the table is more probably a separate object.
        is_floating = features.min_heights_m[root] > _MIN_FLOATING_HEIGHT_M
        is_slender = features.max_heights_m[root] ** 2 > 3 * area_m2
        is_small = area_m2 < (_MAX_PART_M2 if is_floating or is_slender or has_holes[root] else _MAX_PART_M2 / 3)
        affinities: dict[int, float] = defaultdict(float)
        for edge in edges_by_region[root]:
            other = find_root(edge.neighbour)
            is_part = area_m2 < _MIN_OBJECT_M2 or (is_small and area_m2 < _MAX_PART_FRACTION * areas_m2[other])
            if other != root and (is_part or (has_holes[root] and (is_small or has_holes[other]))):
                near_weight = 0.1 if has_holes[root] or is_floating else 0
                affinities[other] += edge.touching_count + near_weight * edge.near_count
                if is_floating and is_part:  # It must be attached to something, like a spout behind its teapot.
                    affinities[other] += 0.01 * edge.in_range_count
        if any(affinities.values()):
            merge_sets(root, max(affinities, key=affinities.__getitem__))
    return np.array([find_root(region) for region in range(len(parents))])


def label_components(roots: Ints, edges: list[Adjacency]) -> Ints:
    """Return each region's connected component, in the graph of objects that touch."""
    components = roots.copy()
    for edge in edges:
        if edge.touching_count and components[edge.region] != components[edge.neighbour]:
            components[components == components[edge.region]] = components[edge.neighbour]
    return components


def _find_rim_edges(features: RegionFeatures, edges: list[Adjacency]) -> list[Adjacency]:
    """Of one region's edges, return those to an enclosing rim of constant height, as around a mug's bottom."""
    min_behind_count = _MIN_ENCLOSED_FRACTION * features.perimeters[edges[0].region]
    if features.up_cosines[edges[0].region] < 0.8 or sum(edge.behind_count for edge in edges) < min_behind_count:
        return []
    rim_height_m = features.max_heights_m[max(edges, key=lambda edge: edge.behind_count).neighbour]
    rim = [edge for edge in edges if abs(features.max_heights_m[edge.neighbour] - rim_height_m) < _RIM_TOLERANCE_M]
    return rim if sum(edge.behind_count for edge in rim) >= min_behind_count else []


def _is_same_surface(edge: Adjacency) -> bool:
    return edge.collinear_count >= max(_MIN_LINE_COUNT, 0.4 * edge.occluded_count)


def _is_same_container(features: RegionFeatures, edge: Adjacency) -> bool:
    """A container's inside passes behind its near wall, which is equally high. A bowl's overhangs its outside."""
    if edge.behind_count < _MIN_LINE_COUNT:
        return False
    far, near = edge.region, edge.neighbour
    height_difference_m = features.max_heights_m[near] - features.max_heights_m[far]
    if features.concavities[far] > _MIN_CONCAVITY:
        return abs(height_difference_m) < _RIM_TOLERANCE_M
    return features.concavities[near] > _MIN_CONCAVITY and height_difference_m > 0 and features.up_cosines[far] < -0.1
