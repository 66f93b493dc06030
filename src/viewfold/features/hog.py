"""Histograms of oriented gradients, in Numba. The loops are written so that LLVM vectorises them."""

import numpy as np
from numpy import float32 as f32

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.jit import compile_kernel
from viewfold.core.subroutines import scale_in_place, sum_elements

CHROMA_START = 16 * (8**2 + 4**2)
DIMENSION_COUNT = CHROMA_START + 2 * 8 * 6**2 + 3 * 6**2
_GRADIENT_EPSILON = 4.0  # Grey levels over two pixels. It keeps normalisation from amplifying sensor noise.
_BRIGHTNESS_EPSILON = 30.0  # Grey levels added to the divisor of chroma, because the hue of a dark pixel is noise.
_SLOPE_SATURATION = 1.5  # A steeper slope is a depth discontinuity.


@compile_kernel
def compute_multi_scale_hog(crops: Pixels) -> Floats:
    """Return signed HOG of luminance on 8x8 and 4x4 cells, HOG of two chroma channels on 6x6, and 6x6 mean colours.

    crops: (crop_count, size, size, 3), where `size` is a multiple of 48. Returns (crop_count, DIMENSION_COUNT).
    """
    size = crops.shape[1]
    descriptors = np.empty((len(crops), DIMENSION_COUNT), f32)
    fine, fine_context = _create_tent_weights(8, 16, 1.0), _create_tent_weights(8, 16, 2.0)
    coarse, coarse_context = _create_tent_weights(4, 16, 1.3), _create_tent_weights(4, 16, 2.0)
    chroma, chroma_context = _create_tent_weights(6, 12, 1.0), _create_tent_weights(6, 12, 2.0)
    for index in range(len(crops)):
        out = descriptors[index]
        histograms = compute_orientation_histograms(compute_luminance(crops[index]), size // 16, 16, 2, 0.25)
        _normalise_cells(histograms, fine, fine_context, 0.15, out[:1024])
        _normalise_cells(histograms, coarse, coarse_context, 0.25, out[1024:1280])
        planes = _compute_opponent_planes(crops[index])
        for channel in range(2):
            histograms = compute_orientation_histograms(planes[channel + 1], size // 24, 8, 2, 0.25)
            _normalise_cells(histograms, chroma, chroma_context, 0.0, out[1280 + 288 * channel : 1568 + 288 * channel])
        _compute_mean_colours(planes, out[1856:])
    return descriptors


@compile_kernel
def compute_single_scale_hog(crops: Pixels, side: int, bin_count: int) -> Floats:
    """Return unsigned HOG on `side` x `side` cells, each L2-normalised: (crop_count, side * side * bin_count)."""
    descriptors = np.empty((len(crops), side, side, bin_count), f32)
    for index in range(len(crops)):
        grey = compute_luminance(crops[index])
        histograms = compute_orientation_histograms(grey, crops.shape[1] // side, bin_count, 1, 0.0)
        for y in range(side):
            for x in range(side):
                energy = f32(_GRADIENT_EPSILON**2)
                for k in range(bin_count):
                    energy += histograms[y, x, k] ** 2
                for k in range(bin_count):
                    descriptors[index, y, x, k] = histograms[y, x, k] / np.sqrt(energy)
    return descriptors.reshape(len(crops), side * side * bin_count)


@compile_kernel
def compute_orientation_histograms(grey: Floats, cell_px: int, bin_count: int, half_turns: int, blur: float) -> Floats:
    """Return the mean gradient magnitude by square cell and orientation: (size / cell_px, size / cell_px, bin_count).

    half_turns: the range of the bins; 1 ignores the gradient's sign. A pixel votes in the two nearest bins.
    blur: the weight of the lines on either side of a gradient; 0 gives central differences and 0.25 gives Sobel.
    """
    size = len(grey)
    side = size // cell_px
    sums = np.zeros((side, side * (bin_count + 1)), f32)  # The extra bin avoids a wrap-around in the inner loop.
    blurred, differences = np.empty(size + 2, f32), np.empty(size + 2, f32)
    lower_votes, upper_votes = np.empty(size, f32), np.empty(size, f32)
    bin_indices = np.empty(size, np.uint32)
    cell_starts = np.empty(size, np.int32)
    for x in range(size):
        cell_starts[x] = x // cell_px * (bin_count + 1)
    period = f32(bin_count)
    bins_per_turn = f32(2 * bin_count / half_turns)
    outer, inner = f32(blur), f32(1 - 2 * blur)
    for y in range(side * cell_px):
        above, row, below = grey[abs(y - 1)], grey[y], grey[size - 1 - abs(size - 2 - y)]
        for x in range(size):
            blurred[x + 1] = inner * row[x] + outer * (above[x] + below[x])
            differences[x + 1] = below[x] - above[x]
        blurred[0], blurred[-1] = blurred[2], blurred[-3]
        differences[0], differences[-1] = differences[2], differences[-3]
        for x in range(size):
            dx = blurred[x + 2] - blurred[x]
            dy = inner * differences[x + 1] + outer * (differences[x] + differences[x + 2])
            position = compute_atan2_turns(dy, dx) * bins_per_turn - f32(0.5)
            position -= period * np.floor(position / period)
            lower_bin = max(min(np.floor(position), period - f32(1)), f32(0))
            magnitude = np.sqrt(dx * dx + dy * dy)
            upper_votes[x] = magnitude * (position - lower_bin)
            lower_votes[x] = magnitude - upper_votes[x]
            bin_indices[x] = cell_starts[x] + np.int32(lower_bin)
        row_sums = sums[y // cell_px]
        # Adjacent pixels often vote in one bin; interleaving the cells keeps a store from stalling the next load.
        for offset in range(cell_px):
            for column in range(side):
                pixel = np.uint32(column * cell_px + offset)
                row_sums[bin_indices[pixel]] += lower_votes[pixel]
                row_sums[bin_indices[pixel] + np.uint32(1)] += upper_votes[pixel]
    histograms = np.empty((side, side, bin_count), f32)
    cell_sums = sums.reshape(side, side, bin_count + 1)
    for y in range(side):
        for x in range(side):
            for k in range(bin_count):
                histograms[y, x, k] = cell_sums[y, x, k] * f32(1 / cell_px**2)
            histograms[y, x, 0] += cell_sums[y, x, bin_count] * f32(1 / cell_px**2)
    return histograms


@compile_kernel
def compute_atan2_turns(y: np.float32, x: np.float32) -> np.float32:
    """Return atan2 in turns, accurate to 0.01 degrees. The library function does not vectorise."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + f32(1e-20))
    square = ratio * ratio
    angle = ratio * (f32(0.159030) + square * (f32(-0.051117) + square * (f32(0.023279) + square * f32(-0.006205))))
    angle = f32(0.25) - angle if abs(y) > abs(x) else angle
    angle = f32(0.5) - angle if x < 0 else angle
    return -angle if y < 0 else angle


@compile_kernel
def compute_luminance(crop: Pixels) -> Floats:
    rgb = crop.ravel()
    grey = np.empty(crop.shape[0] * crop.shape[1], f32)
    for i in range(len(grey)):
        grey[i] = f32(np.int32(rgb[3 * i]) + np.int32(rgb[3 * i + 1]) + np.int32(rgb[3 * i + 2])) * f32(1 / 3)
    return grey.reshape(crop.shape[:2])


@compile_kernel
def _compute_opponent_planes(crop: Pixels) -> Floats:
    """Return brightness and two chromas, (3, size / 2, size / 2). Chroma is in % of brightness, to cancel shading."""
    half = len(crop) // 2
    planes = np.empty((3, half, half), f32)
    row_sums = np.empty(6 * half, f32)
    rows = crop.reshape(2 * half, 6 * half)
    for y in range(half):
        for i in range(6 * half):
            row_sums[i] = f32(np.int32(rows[2 * y, i]) + np.int32(rows[2 * y + 1, i]))
        for x in range(half):
            red = row_sums[6 * x] + row_sums[6 * x + 3]
            green = row_sums[6 * x + 1] + row_sums[6 * x + 4]
            blue = row_sums[6 * x + 2] + row_sums[6 * x + 5]
            planes[0, y, x] = brightness = (red + green + blue) * f32(1 / 12)
            scale = f32(25) / (brightness + f32(_BRIGHTNESS_EPSILON))
            planes[1, y, x], planes[2, y, x] = (red - green) * scale, ((red + green) * f32(0.5) - blue) * scale
    return planes


@compile_kernel
def _compute_mean_colours(planes: Floats, out: Floats) -> None:
    """Write the 6x6 means of brightness, relative to the whole crop's, and of chroma into `out`."""
    size = planes.shape[1]
    cell_px = size // 6
    column_sums = np.empty(size, f32)
    for channel in range(3):
        for y in range(6):
            column_sums[:] = 0
            for row in range(y * cell_px, (y + 1) * cell_px):
                for x in range(size):
                    column_sums[x] += planes[channel, row, x]
            for x in range(6):
                out[36 * channel + 6 * y + x] = sum_elements(column_sums[x * cell_px : (x + 1) * cell_px]) / cell_px**2
    scale_in_place(out[:36], 0.5 / float(sum_elements(out[:36]) / 36 + 10))
    scale_in_place(out[36:], 0.01)


@compile_kernel
def _normalise_cells(histograms: Floats, weights: Floats, context: Floats, blur: float, out: Floats) -> None:
    """Pool cells by `weights`, blur the bins, divide by the contrast pooled by `context`, and take the square root."""
    side, input_side = weights.shape
    bin_count = histograms.shape[2]
    contrast = np.zeros((input_side, input_side, 1), f32)
    for y in range(input_side):
        for x in range(input_side):
            for k in range(bin_count):
                contrast[y, x, 0] += histograms[y, x, k]
    pooled = _pool_cells(histograms, weights)
    contrast = _pool_cells(contrast, context)
    outer, inner = f32(blur), f32(1 - 2 * blur)
    for y in range(side):
        for x in range(side):
            scale = f32(1) / (contrast[x, y, 0] + f32(_GRADIENT_EPSILON))
            for k in range(bin_count):
                adjacent = pooled[x, y, k - 1] + pooled[x, y, k + 1 - bin_count]
                out[(y * side + x) * bin_count + k] = (inner * pooled[x, y, k] + outer * adjacent) * scale
    for i in range(len(out)):
        out[i] = np.sqrt(max(out[i], f32(0)))


@compile_kernel
def _pool_cells(cells: Floats, weights: Floats) -> Floats:
    """Pool (y, x, channel) along both axes. The result is transposed: (x, y, channel)."""
    side, input_side = weights.shape
    channel_count = cells.shape[2]
    rows = _multiply_sparse(weights, cells.reshape(input_side, -1)).reshape(side, input_side, channel_count)
    columns = np.empty((input_side, side, channel_count), f32)
    for x in range(input_side):
        for y in range(side):
            for k in range(channel_count):
                columns[x, y, k] = rows[y, x, k]
    return _multiply_sparse(weights, columns.reshape(input_side, -1)).reshape(side, side, channel_count)


@compile_kernel
def _multiply_sparse(weights: Floats, rows: Floats) -> Floats:
    product = np.zeros((len(weights), rows.shape[1]), f32)
    for i in range(len(weights)):
        for j in range(len(rows)):
            weight = weights[i, j]
            if weight > 0:
                for k in range(rows.shape[1]):
                    product[i, k] += weight * rows[j, k]
    return product


@compile_kernel
def _create_tent_weights(side: int, input_side: int, radius: float) -> Floats:
    """Return weights that pool `input_side` cells into `side`. radius: of the triangular window, in output cells."""
    weights = np.empty((side, input_side), f32)
    for i in range(side):
        for j in range(input_side):
            weights[i, j] = max(1 - abs((j + 0.5) * side / input_side - i - 0.5) / radius, 0)
        scale_in_place(weights[i], 1 / sum_elements(weights[i]))
    return weights


@compile_kernel
def compute_surface_descriptors(patches: Pixels, sizes_m: Floats, levels_per_side: float) -> Floats:
    """patches: (patch_count, 48, 48, 4) depth patches. sizes_m: their width and height. Returns (patch_count, 1376)."""
    size = patches.shape[1]
    descriptors = np.zeros((len(patches), 1376), f32)
    hog_weights, context = _create_tent_weights(6, 12, 1.0), _create_tent_weights(6, 12, 2.0)
    map_weights = _create_tent_weights(14, size, 1.0)
    for index in range(len(patches)):
        out = descriptors[index]
        grey = np.empty((size, size), f32)
        depth = np.zeros((size, size), f32)  # Relative depth in grey levels, higher towards the camera; 0 if missing.
        maps = np.zeros((size, size, 4), f32)  # The mask, the slopes in x and y, and the depth.
        area = 0.0
        for y in range(size):
            for x in range(size):
                grey[y, x] = patches[index, y, x, 0]
                maps[y, x, 0] = patches[index, y, x, 1] / 255
                area += maps[y, x, 0] / size**2
                if patches[index, y, x, 1] > 127:
                    depth[y, x] = patches[index, y, x, 0] / maps[y, x, 0]
        histograms = compute_orientation_histograms(grey, size // 12, 16, 2, 0.25)
        _normalise_cells(histograms, hog_weights, context, 0.2, out[:576])

        width_m, height_m = sizes_m[index, 0], sizes_m[index, 1]
        scale = max(width_m, height_m) * size / levels_per_side
        x_scale, y_scale = scale / width_m, scale / height_m
        for y in range(1, size - 1):
            for x in range(1, size - 1):
                if min(depth[y, x - 1], depth[y, x + 1], depth[y - 1, x], depth[y + 1, x], depth[y, x]) > 0:
                    dx = (depth[y, x + 1] - depth[y, x - 1]) / 2 * x_scale
                    dy = (depth[y + 1, x] - depth[y - 1, x]) / 2 * y_scale
                    norm = np.sqrt(dx**2 + dy**2 + _SLOPE_SATURATION**2)
                    maps[y, x, 1], maps[y, x, 2] = dx / norm, dy / norm
                    maps[y, x, 3] = (depth[y, x] - 128) / 32
        for i, value in enumerate(_pool_cells(maps, map_weights).ravel()):
            out[576 + i] = 0.5 * value
        log_sizes = np.log(width_m), np.log(height_m), np.log(width_m * height_m * area + 1e-9) / 2
        for i in range(15):  # Fourier features: similar sizes are close, and all dissimilar ones about equally far.
            out[1360 + i] = 0.5 * np.sin(log_sizes[i % 3] * (0.5, 2.0, 2.0, 5.0, 5.0)[i // 3] + np.pi / 2 * (i // 3))
        out[1375] = area
    return descriptors
