"""Visualise answers: one over its image, or all of a scene's over its frame."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from viewfold.core.arrays import Bools, Floats, Ints, Pixels
from viewfold.core.errors import InputError
from viewfold.core.results import Answer, Detection
from viewfold.core.views import Frame
from viewfold.imaging.canvas import Canvas
from viewfold.imaging.depth import visualise_frame

_MIN_SIZE_PX, _MAX_SIZE_PX = 320, 960
_PANEL_HEIGHT, _MARGIN, _DIAL_RADIUS = 76, 12, 29  # In pixels at the minimum size. They grow with the image.
_LABEL_LINE_HEIGHT, _MAX_LABEL_WIDTH = 17, 220
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])

_PANEL_COLOUR, _DIAL_COLOUR, _TICK_COLOUR = "#1e2530", "#323c4c", "#75839a"
_TEXT_COLOUR, _DETAIL_COLOUR = "#ffffff", "#b4bfd0"
_STATUS_COLOURS = {"known": "#3ddc97", "similar": "#ffc04d", "unknown": "#9aa6b8", "error": "#ff6b6b"}
_AXIS_COLOURS = {"x": "#f23d3d", "y": "#22b14c", "z": "#2f7df6"}


def draw_answer(image: Pixels, answer: Answer, caption: str | None = None) -> Pixels:
    """Return `image`, 320 to 960 pixels wide, above a panel that shows `answer`. The manual explains the dials."""
    height, width = image.shape[:2]
    output_width = min(max(height, width, _MIN_SIZE_PX), _MAX_SIZE_PX)
    zoom = output_width / max(height, width)
    unit_px = (output_width / _MIN_SIZE_PX) ** 0.7
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    indent_px = (output_width - size[0]) // 2
    output = Image.new("RGB", (output_width, size[1] + round(_PANEL_HEIGHT * unit_px)), _PANEL_COLOUR)
    output.paste(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS), (indent_px, 0))

    canvas = Canvas(output, unit_px)
    corner, extent = np.reshape(answer.box or (0, 0, width, height), (2, 2)) * zoom / unit_px
    corner[0] += indent_px / unit_px
    if answer.box is not None:
        canvas.draw_line(corner + extent * _UNIT_SQUARE[[0, 1, 2, 3, 0, 1]], _STATUS_COLOURS[answer.status], 2)
    if answer.contours_px:
        _draw_refined_pose(canvas, answer, zoom / unit_px, np.array([indent_px / unit_px, 0]))
    elif answer.quaternion_wxyz is not None:
        axes = Rotation.from_quat(answer.quaternion_wxyz, scalar_first=True).as_matrix().T
        length = float(np.clip(0.36 * extent.min(), 24, 120))
        _draw_axes(canvas, answer, corner + extent / 2, length * axes[:, :2], np.argsort(-axes[:, 2]))
    _draw_panel(canvas, answer, caption, top=size[1] / unit_px, width=output_width / unit_px)
    return canvas.to_pixels()


def draw_scene(frame: Frame, objects: Sequence[Answer | Detection]) -> Pixels:
    """Return `frame`, 960 pixels wide, with each object tinted by its track id, labelled and, if named, outlined."""
    zoom = _MAX_SIZE_PX / max((original := visualise_frame(frame)).shape[:2])
    size = max(round(original.shape[1] * zoom), 1), max(round(original.shape[0] * zoom), 1)
    image = np.array(Image.fromarray(original).resize(size, Image.Resampling.BICUBIC))
    drawn = []
    for index, item in enumerate(objects):
        tint = _get_track_colour(item.track_id or index + 1)
        mask = (
            np.zeros(image.shape[:2], bool) if item.mask is None else cv2.resize(item.mask * np.uint8(255), size) > 127
        )
        outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        image[mask] = 0.7 * image[mask] + 0.3 * tint
        if not (isinstance(item, Answer) and item.contours_px):
            image[outline > 0] = tint
        drawn.append((item, mask, f"#{bytes(tint).hex()}"))
    canvas = Canvas(Image.fromarray(image), 1)
    # Recognised objects come last, so that their labels are on top.
    for item, mask, colour in sorted(drawn, key=lambda each: _is_named(each[0])):
        corner, extent = np.reshape(item.box or (0, 0, 0, 0), (2, 2)) * zoom
        if _is_named(item):
            if isinstance(item, Answer) and item.contours_px:
                _draw_refined_pose(canvas, item, zoom, np.zeros(2))
            else:
                canvas.draw_line(corner + extent * _UNIT_SQUARE[[0, 1, 2, 3, 0, 1]], colour, 2)
            _draw_label(canvas, item, corner + extent * (0.5, 0), colour, size[0], is_above=True)
        else:
            if isinstance(item, Answer) and item.passed is False and item.mask is None:
                canvas.draw_line(corner + extent * _UNIT_SQUARE[[0, 1, 2, 3, 0, 1]], _STATUS_COLOURS["error"], 2)
            _draw_label(canvas, item, _find_interior_point(mask, corner + extent / 2), colour, size[0], is_above=False)
    return canvas.to_pixels()


def create_contact_sheet(tiles: Sequence[Pixels], column_count: int) -> Pixels:
    """Return `tiles` in rows on white, each centred in a cell that fits the largest."""
    if len(tiles) == 0 or column_count < 1:
        raise InputError(f"the contact sheet has {len(tiles)} tiles and {column_count} columns; expected at least 1.")
    gap_px = 8
    column_count = min(column_count, len(tiles))
    cell_shape = np.max([tile.shape[:2] for tile in tiles], axis=0)
    height, width = (cell_shape + gap_px) * (math.ceil(len(tiles) / column_count), column_count) - gap_px
    sheet = np.full((height, width, 3), 255, np.uint8)
    for index, tile in enumerate(tiles):
        top, left = (cell_shape + gap_px) * divmod(index, column_count) + (cell_shape - tile.shape[:2]) // 2
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


def _is_named(item: Answer | Detection) -> bool:
    return isinstance(item, Answer) and item.status != "unknown"


def _find_interior_point(mask: Bools, default: Floats) -> Floats:
    """Return the pixel farthest from the mask's outline, since a box's centre may lie on another object."""
    distances = cv2.distanceTransform(np.pad(mask.view(np.uint8), 1), cv2.DIST_L2, 3)
    return np.array(cv2.minMaxLoc(distances)[3]) if mask.any() else default


def _draw_label(
    canvas: Canvas, item: Answer | Detection, anchor: Floats, track_colour: str, image_width: int, is_above: bool
) -> None:
    lines = [f"{item.track_id or '?'}"]
    if isinstance(item, Answer) and item.status != "unknown":
        lines = [line for line in (f"{item.track_id or ''} {_format_name(item)}", _format_pose(item)) if line]
    if isinstance(item, Answer) and item.camera_from_object:
        distance_m = np.linalg.norm(np.array(item.camera_from_object)[:3, 3])
        lines.append(f"{distance_m:.3f} m ±{1000 * (item.uncertainty_m or 0):.0f} mm")
    if isinstance(item, Answer) and item.passed is not None:
        lines.append("pass" if item.passed else f"FAIL: {item.failure}")
    if item.is_cut_off:
        lines.append("cut off")
    width = min(max(canvas.measure_text(line, 13) for line in lines), _MAX_LABEL_WIDTH) + 10
    height = _LABEL_LINE_HEIGHT * len(lines)
    left, top = anchor - (width / 2, height if is_above else height / 2)
    left, top = max(min(left, image_width - width), 0), max(top, 0)
    canvas.draw_polygon(_UNIT_SQUARE * (width, height) + (left, top), _PANEL_COLOUR + "d0")
    canvas.draw_line([(left, top), (left, top + height)], track_colour, 3)
    for index, line in enumerate(lines):
        colour = _TEXT_COLOUR
        if index == 0 and isinstance(item, Answer):
            colour = _STATUS_COLOURS["error" if item.passed is False else item.status]
        canvas.draw_text((left + 4, top + _LABEL_LINE_HEIGHT * (index + 0.5)), line, 13, colour, _MAX_LABEL_WIDTH)


def _get_track_colour(track_id: int) -> Pixels:
    return cv2.cvtColor(np.array([[[track_id * 111 % 180, 200, 255]]], np.uint8), cv2.COLOR_HSV2RGB)[0, 0]


def _draw_refined_pose(canvas: Canvas, answer: Answer, zoom: float, offset: Floats) -> None:
    for contour in answer.contours_px or ():
        for colour, width in ((_PANEL_COLOUR, 2.6), (_TEXT_COLOUR, 1.2)):
            canvas.draw_line((np.vstack([contour, contour[:1]]) + 0.5) * zoom + offset, colour, width)
    if answer.position_px:
        point = (np.array(answer.position_px) + 0.5) * zoom + offset
        angle = np.radians(answer.azimuth_deg or 0)
        if answer.symmetry != 0:  # At an azimuth of 0 it points right.
            canvas.draw_line([point, point + 22 * np.array([np.cos(angle), np.sin(angle)])], _AXIS_COLOURS["z"], 2.5)
        canvas.draw_disc(point, 3.5, _AXIS_COLOURS["z"])
    if answer.deviation_at_px and answer.deviation_px and (answer.passed is False or answer.deviation_px > 1):
        angles = np.linspace(0, 2 * np.pi, 33)
        ring = (answer.deviation_px * zoom / 2 + 8) * np.column_stack([np.cos(angles), np.sin(angles)])
        canvas.draw_line((np.array(answer.deviation_at_px) + 0.5) * zoom + offset + ring, _STATUS_COLOURS["error"], 2.5)
    if answer.axes_px is not None:
        origin, *tips = (answer.axes_px + 0.5) * zoom + offset
        _draw_axes(canvas, answer, origin, tips - origin, np.arange(3))


def _draw_axes(canvas: Canvas, answer: Answer, origin: Floats, directions: Floats, order: Ints) -> None:
    """order: of the axes, from back to front."""
    for index in order:
        name = "xyz"[index]
        if answer.symmetry == 0 and name != "z" and answer.camera_from_object is None:
            continue
        tip = origin + directions[index]
        for colour, border in ((_TEXT_COLOUR, 1), (_AXIS_COLOURS[name], 0)):
            canvas.draw_line([origin, tip], colour, 3 + 2 * border)
            canvas.draw_disc(tip, 7.5 + border, colour)
        canvas.draw_text(tip - (0, 1.5), name, 12, _TEXT_COLOUR, math.inf, anchor="mm")
    canvas.draw_disc(origin, 3, _TEXT_COLOUR)


def _draw_panel(canvas: Canvas, answer: Answer, caption: str | None, top: float, width: float) -> None:
    colour = _STATUS_COLOURS[answer.status]
    canvas.draw_polygon(_UNIT_SQUARE * (width, _PANEL_HEIGHT + 1) + (0, top), _PANEL_COLOUR)
    canvas.draw_line([(0, top + 1), (width, top + 1)], colour, 2)
    right = width - _MARGIN
    centre_y = top + _PANEL_HEIGHT / 2 + 1
    if answer.azimuth_deg is not None:
        _draw_azimuth_dial(canvas, answer, answer.azimuth_deg, np.array([right - _DIAL_RADIUS, centre_y]))
        right -= 2 * _DIAL_RADIUS + 6
    if answer.elevation_deg is not None and answer.quaternion_wxyz is None:
        _draw_elevation_dial(canvas, answer, answer.elevation_deg, np.array([right - _DIAL_RADIUS, centre_y]))
        right -= _DIAL_RADIUS + 6

    details = [line for line in (answer.error or _format_pose(answer), caption) if line]
    y = centre_y - 9.5 * len(details)
    max_name_width = right - _MARGIN - (0 if answer.confidence is None else 44)
    name_width = canvas.draw_text((_MARGIN, y), _format_name(answer), 20, _TEXT_COLOUR, max_name_width)
    if answer.confidence is not None:
        canvas.draw_text((_MARGIN + name_width + 8, y + 1.5), f"{answer.confidence:.0%}", 14, colour, math.inf)
    for index, line in enumerate(details):
        canvas.draw_text((_MARGIN, y + 22 + 17 * index), line, 13, _DETAIL_COLOUR, right - _MARGIN)


def _draw_azimuth_dial(canvas: Canvas, answer: Answer, azimuth_deg: float, centre: Floats) -> None:
    """Draw the turntable from above, with the camera at the bottom. The needle is the object's front."""
    canvas.draw_disc(centre, _DIAL_RADIUS, _DIAL_COLOUR)
    _draw_ticks(canvas, centre, range(0, 360, 30))
    if answer.symmetry == 0:
        canvas.draw_disc(centre, _DIAL_RADIUS - 7, _STATUS_COLOURS[answer.status] + "60")
        return
    for other in answer.alternatives or ():
        if (other.instance, other.category) == (answer.instance, answer.category) and other.azimuth_deg is not None:
            canvas.draw_line([centre, _get_dial_points(centre, 90 + other.azimuth_deg, inset=1)], _DETAIL_COLOUR, 1.5)
    order = answer.symmetry or 1
    for index in range(order):
        _draw_needle(canvas, answer, centre, 90 + azimuth_deg + 360 * index / order, max_wedge_deg=180 / order)


def _draw_elevation_dial(canvas: Canvas, answer: Answer, elevation_deg: float, centre: Floats) -> None:
    """Draw the object from the side. The needle points at the camera."""
    canvas.draw_polygon(_get_dial_points(centre, np.linspace(-90, 90, 40)), _DIAL_COLOUR)
    _draw_ticks(canvas, centre, range(-60, 90, 30))
    _draw_needle(canvas, answer, centre, -elevation_deg, max_wedge_deg=90 - abs(elevation_deg))


def _draw_ticks(canvas: Canvas, centre: Floats, angles_deg: range) -> None:
    for angle in angles_deg:
        ends = [_get_dial_points(centre, angle, inset) for inset in (1, 4 if angle % 90 else 7)]
        canvas.draw_line(ends, _TICK_COLOUR, 1)


def _draw_needle(canvas: Canvas, answer: Answer, centre: Floats, angle_deg: float, max_wedge_deg: float) -> None:
    colour = _STATUS_COLOURS[answer.status]
    if answer.uncertainty_deg is not None:
        wedge_deg = angle_deg + np.linspace(-1, 1, 40) * min(answer.uncertainty_deg, max_wedge_deg)
        canvas.draw_polygon([centre, *_get_dial_points(centre, wedge_deg)], colour + "60")
    canvas.draw_line([centre, _get_dial_points(centre, angle_deg, inset=1)], colour, 2.3)
    canvas.draw_disc(centre, 3, _TEXT_COLOUR)


def _get_dial_points(centre: Floats, clockwise_deg: Floats | float, inset: float = 0) -> Floats:
    angles = np.radians(clockwise_deg)
    return centre + (_DIAL_RADIUS - inset) * np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def _format_name(answer: Answer) -> str:
    if answer.status == "similar":
        return f"new {answer.category or 'object'}"
    return answer.instance or answer.category or answer.status


def _format_pose(answer: Answer) -> str:
    terms = []
    if answer.azimuth_deg is not None:
        label = "azimuth" if answer.elevation_deg is None else "az"
        terms.append(f"any {label}" if answer.symmetry == 0 else f"{label} {round(answer.azimuth_deg) % 360}°")
    angles_deg = {"el": answer.elevation_deg, "roll": answer.roll_deg}
    terms += [f"{label} {round(angle)}°" for label, angle in angles_deg.items() if angle is not None]
    text = ", ".join(terms)
    if answer.uncertainty_deg is not None and (answer.symmetry != 0 or answer.elevation_deg is not None):
        text += f" ±{answer.uncertainty_deg:.{1 if answer.uncertainty_deg < 10 else 0}f}°"
    return f"{text}, {answer.symmetry}-fold" if terms and (answer.symmetry or 1) > 1 else text
