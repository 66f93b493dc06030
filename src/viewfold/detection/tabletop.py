"""The detector for RGB-D frames of a table: it segments the objects on it, and tracks them from frame to frame."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.errors import InputError
from viewfold.core.geometry import compose_extrinsics, validate_extrinsics, validate_workspace
from viewfold.core.jit import compile_kernel
from viewfold.core.views import Frame
from viewfold.detection.base import Detector
from viewfold.detection.depth_grid import DISCONTINUITY, DepthGrid
from viewfold.detection.merging import find_background_regions, label_components, merge_regions
from viewfold.detection.regions import compute_region_features, find_adjacencies, label_regions
from viewfold.detection.segments import Segment, create_empty_mask, get_window
from viewfold.detection.support_plane import SupportPlane, find_support_plane
from viewfold.detection.track_ids import APPEARANCE_SIZE, TrackAssigner, describe_appearance
from viewfold.detection.undistortion import create_undistortion

# For an upright camera pitched down by 35 degrees. From level to overhead, a table faces it more than a wall does.
_DEFAULT_UP = np.array([0, -np.cos(np.radians(35)), -np.sin(np.radians(35))])
_TABLE_MARGIN_M = 0.05
_MAX_MARGIN_FRACTION = 0.08  # Of the width: the margin that registering depth to colour can leave empty.
_MARGIN_NOISE_FRACTION = 0.008  # Of the width: the irregularity of that margin's edge.
_CLEARANCE_M = 0.003
_MIN_OBJECT_CELLS = 40
_MAX_OBJECT_SIZE_M = 0.7


class TabletopDetector(Detector):
    """`viewfold.Tabletop` explains the options."""

    name = "tabletop"

    def __init__(self, workspace: ArrayLike | None, robot_from_camera: ArrayLike | None, split_touching: bool) -> None:
        self.robot_from_camera = robot_from_camera
        self._workspace = validate_workspace(workspace)
        self._split_touching = split_touching
        self._tracks = TrackAssigner()
        validate_extrinsics(robot_from_camera)

    def detect(self, frame: Frame) -> list[Segment]:
        """Return the segments in the order of their ids."""
        if frame.depth_m is None:
            raise InputError(
                "the frame has no depth; list its image and depth in a manifest, or give a point cloud. "
                "For colour alone, fit the model with --detect."
            )
        if frame.intrinsics is None:
            raise InputError("the frame has no intrinsics; give the camera's fx, fy, cx and cy.")
        frame.intrinsics.check_image_size(*frame.depth_m.shape)
        robot_from_camera = compose_extrinsics(self.robot_from_camera, frame)
        robot_from_camera = validate_extrinsics(None) if robot_from_camera is None else robot_from_camera

        def is_in_workspace(points: Floats, margin_m: float = _TABLE_MARGIN_M) -> Bools:
            points = robot_from_camera.apply(points)
            low, high = self._workspace.T
            return np.all((points >= low - margin_m) & (points <= high + margin_m), axis=1)

        up = _DEFAULT_UP if self.robot_from_camera is None else robot_from_camera.as_matrix()[2, :3]
        lens = create_undistortion(frame.intrinsics, *frame.depth_m.shape) if frame.intrinsics.distortion else None
        depth_m = lens.undistort_depth(frame.depth_m) if lens else frame.depth_m
        grid = DepthGrid.from_depth(depth_m, lens.pinhole if lens else frame.intrinsics)
        support = find_support_plane(grid, up, is_in_workspace)
        if support is None:
            if self.robot_from_camera is not None:
                _check_optical_axes(grid, up)
            self._tracks.assign_ids(np.zeros(0, complex), np.zeros((0, APPEARANCE_SIZE)), np.zeros(0, bool))
            return []
        labels, boxes, bounds_m, components = _segment_objects(depth_m, grid, support, self._split_touching)
        if lens:
            labels, boxes = lens.distort_labels(labels, len(boxes))
        centres_m = bounds_m.mean(axis=1)
        kept = np.flatnonzero(is_in_workspace(support.transform_to_camera(centres_m), 0) & (boxes[:, 2] > 0))
        masks = [create_empty_mask(labels.shape) for _ in kept]
        appearances = np.empty((len(kept), APPEARANCE_SIZE))
        for row, index in enumerate(kept.tolist()):
            window = get_window(boxes[index])
            mask = masks[row][window] = labels[window] == index + 1
            colour = (0, 0, 0) if frame.colour is None else cv2.mean(frame.colour[window], mask.view(np.uint8))[:3]
            pixel_size_m = support.transform_to_camera(centres_m[index])[2] / frame.intrinsics.fx
            area_m2 = np.count_nonzero(mask) * pixel_size_m**2
            appearances[row] = describe_appearance(bounds_m[index, 1, 2], area_m2, colour)
        is_cut_off = find_cut_off_boxes(boxes[kept], frame.depth_m)
        track_ids = self._tracks.assign_ids(centres_m[kept] @ (1, 1j, 0), appearances, is_cut_off)
        return [
            Segment(
                box=tuple(boxes[kept[row]].tolist()),
                mask=masks[row],
                track_id=int(track_ids[row]),
                is_cut_off=bool(is_cut_off[row]),
                bounds_m=bounds_m[kept[row]],
                component=int(components[kept[row]]),
                frame=frame,
                support=support,
                robot_from_camera=robot_from_camera,
            )
            for row in track_ids.argsort()
        ]


def _check_optical_axes(grid: DepthGrid, up: Floats) -> None:
    """Raise InputError if no surface faces `up`, but one would if `up` were in the axes of a ROS camera_link."""

    def has_table(direction: Floats) -> bool:
        return find_support_plane(grid, direction, lambda points: np.ones(len(points), bool)) is not None

    forward, left, upward = up
    if has_table(np.array([-left, -upward, forward])) and not has_table(up):
        raise InputError(
            "no surface faces the robot's z, but one would if the extrinsics were for body axes (x forward, z up); "
            "give those of the camera's optical frame (x right, y down, z forward)."
        )


def find_cut_off_boxes(boxes: Ints, depth_m: Floats) -> Bools:
    """Return whether each box reaches the end of the valid depth, which varies between rows and between columns."""
    max_margin_px, tolerance_px = np.multiply((_MAX_MARGIN_FRACTION, _MARGIN_NOISE_FRACTION), depth_m.shape[1])
    is_cut_off = np.zeros(len(boxes), bool)
    for index, (left, top, width, height) in enumerate(boxes.tolist()):
        rows, columns = depth_m[top : top + height : 4], depth_m[:, left : left + width : 4].T
        strips = rows[:, :left], rows[:, left + width :], columns[:, :top], columns[:, top + height :]
        # A wider strip without depth is beyond the camera's range, not outside its field of view.
        margins = [strip for strip in strips if strip.shape[1] < max_margin_px]
        is_cut_off[index] = any(np.count_nonzero(margin) <= tolerance_px * len(margin) for margin in margins)
    return is_cut_off


def _segment_objects(
    depth_m: Floats, grid: DepthGrid, support: SupportPlane, split_touching: bool
) -> tuple[Ints, Ints, Floats, Ints]:
    """Return a label image (n + 1 on object n), and each object's `Segment.box`, `bounds_m` and `component`."""
    plane = -support.up / support.distance_m
    # The table's inverse depth, and that of a surface which clears it by _CLEARANCE_M and three times its noise.
    table = (plane[0] * grid.xs + plane[2]).astype(np.float32) + (plane[1] * grid.ys).astype(np.float32)[:, None]
    thresholds = (table + np.float32(3 * support.noise)) * np.float32(1 + _CLEARANCE_M / support.distance_m)
    heights_m = np.float32(support.distance_m) * (1 - table / np.maximum(grid.inverse_depth, np.float32(1e-6)))
    regions = label_regions(grid, grid.inverse_depth > np.maximum(thresholds, 0), support.roughness)

    features = compute_region_features(grid, regions, heights_m, support.up)
    edges = find_adjacencies(grid, regions)
    is_kept = ~find_background_regions(features, edges, _compute_hull_distances_m(grid, regions, support))
    is_kept[0] = False
    edges = [edge for edge in edges if is_kept[edge.region] and is_kept[edge.neighbour]]
    roots = merge_regions(features, edges)
    components = label_components(roots, edges)
    roots = roots if split_touching else components

    cells = np.flatnonzero(is_kept.take(regions))
    cell_roots = roots[regions.ravel()[cells]]
    object_labels = np.zeros(len(roots), np.int32)
    bounds_by_root = {}
    for root in np.flatnonzero(np.bincount(cell_roots) >= _MIN_OBJECT_CELLS):
        members = cells[cell_roots == root]
        points = np.sort(support.transform_to_table(grid.unproject_cells(members[:: 1 + len(members) // 600])))
        low, high = points[:, len(points.T) // 100], points[:, -1 - len(points.T) // 100]
        # The table's own depth error can exceed the clearance, most of all in the image's corners.
        x, y, z = support.transform_to_camera((low + high) / 2)
        error_m = (_CLEARANCE_M + 5 * support.noise * support.distance_m * z) * (1 + 2 * (x * x + y * y) / (z * z))
        if error_m < high[2] and max(*(high - low), high[2]) < _MAX_OBJECT_SIZE_M:
            bounds_by_root[root] = (low, high)
            object_labels[roots == root] = len(bounds_by_root)
    labels = np.zeros(depth_m.shape, np.uint16)
    bounds = np.tile([1 << 30, 1 << 30, -1, -1], (len(bounds_by_root) + 1, 1))
    _upsample_labels(object_labels.take(regions), grid.inverse_depth, thresholds, depth_m, grid.cell_px, labels, bounds)
    boxes = np.hstack([bounds[1:, :2], bounds[1:, 2:] - bounds[1:, :2] + 1])
    return labels, boxes, np.reshape(list(bounds_by_root.values()), (-1, 2, 3)), components[list(bounds_by_root)]


def _compute_hull_distances_m(grid: DepthGrid, regions: Ints, support: SupportPlane) -> Floats:
    """Return each region's mean distance inside the table's hull, over every seventh cell; 0 if it has none."""
    cells = np.flatnonzero(regions.ravel()[::7] > 0) * 7
    points = support.transform_to_table(grid.unproject_cells(cells))[:2]
    distances_m = (support.hull[:, :2] @ points + support.hull[:, 2:]).min(axis=0)
    labels = regions.ravel()[cells]
    cell_counts = np.bincount(labels, minlength=regions.max() + 1)
    return np.bincount(labels, distances_m, len(cell_counts)) / np.maximum(cell_counts, 1)


@compile_kernel
def _upsample_labels(
    cells: Ints, inverse_depth: Floats, thresholds: Floats, depth_m: Floats, cell_px: int, labels: Ints, bounds: Ints
) -> None:
    """Give each pixel its cell's label or, at a discontinuity, that of the neighbouring cell at its depth."""
    for row in range(1, cells.shape[0] - 1):
        for column in range(1, cells.shape[1] - 1):
            if not cells[row, column]:
                continue
            for y in range(row * cell_px, (row + 1) * cell_px):
                for x in range(column * cell_px, (column + 1) * cell_px):
                    if not 0 < depth_m[y, x] * max(thresholds[row, column], 1e-6) < 1:
                        continue
                    label = cells[row, column]
                    if abs(depth_m[y, x] * inverse_depth[row, column] - 1) > DISCONTINUITY:
                        label = 0
                        for other in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
                            if abs(depth_m[y, x] * inverse_depth[other] - 1) <= DISCONTINUITY:
                                label = cells[other]
                    labels[y, x] = label
                    bounds[label, 0], bounds[label, 1] = min(bounds[label, 0], x), min(bounds[label, 1], y)
                    bounds[label, 2], bounds[label, 3] = max(bounds[label, 2], x), max(bounds[label, 3], y)
