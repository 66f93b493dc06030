"""Evaluate templates and compare them with queries cell by cell, in Numba."""

import math

import numpy as np
from numpy import float32 as f32

from viewfold.core.arrays import Floats, Ints
from viewfold.core.jit import compile_kernel, compile_subroutine
from viewfold.core.subroutines import compute_dot
from viewfold.methods.default.basis import CONSTANT, LENGTH_SCALE
from viewfold.methods.default.templates import EPSILON, TemplateTables

_BEST_CELL_FRACTION = 0.1  # Of the template's energy: the part that is assumed to be never occluded.
_INLIER_THRESHOLD = -2.5  # A log relative residual that unrelated cells rarely go below.
_RESIDUAL_FLOOR = 0.003  # Below this relative residual, a cell's score saturates.
_RESIDUAL, _ENERGY, _LOG_RATIO = range(3)  # The rows of a `cells` buffer.


@compile_kernel
def evaluate_templates(plain_tables: tuple, captures: Ints, poses: Floats) -> Floats:
    tables = TemplateTables(*plain_tables)
    design = np.empty(tables.coefficient_bits.shape[1])
    templates = np.empty((len(captures), tables.coefficient_bits.shape[2]), f32)
    for row in range(len(captures)):
        evaluate_basis(tables, poses[row], design)
        evaluate_template(tables, captures[row], design, templates[row])
    return templates


@compile_kernel
def compute_log_residuals(plain_tables: tuple, descriptors: Floats, templates: Floats) -> Floats:
    tables = TemplateTables(*plain_tables)
    cells = np.empty((3, len(tables.cell_weights)), f32)
    results = np.empty((len(descriptors), 7))
    for row in range(len(descriptors)):
        query, template, result = descriptors[row], templates[row], results[row]
        _compare_cells(tables, query, template, cells)
        colour = size = _RESIDUAL_FLOOR
        for i in range(len(template)):
            colour += tables.colour_weights[i] * (query[i] - template[i]) ** 2
        for i in tables.size_dimensions:
            size += (query[i] - template[i]) ** 2
        best = _find_best_cell_ratio(cells)
        result[0] = math.log(compute_dot(cells[_RESIDUAL], tables.cell_weights) + EPSILON)
        result[1] = _average_log_ratios(tables, cells, False)
        result[2] = best
        result[3] = _average_log_ratios(tables, cells, True)
        result[4] = math.log(colour)
        result[5] = math.log(size)
        result[6] = -math.exp(-best) * _RESIDUAL_FLOOR
    return results


@compile_subroutine
def evaluate_basis(tables: TemplateTables, pose: Floats, design: Floats) -> None:
    """Fill `design` with one row of `Basis.evaluate`, which is the reference implementation."""
    design[:] = 0
    for centre in range(len(tables.centres)):
        cosine = compute_dot(pose, tables.centres[centre])
        squared_chord = (1 - (cosine if tables.cover == 1 else cosine * cosine)) * tables.cover / 2
        scaled = math.sqrt(3 * max(squared_chord, 0.0)) / LENGTH_SCALE
        kernel = (1 + scaled) * math.exp(-scaled)
        for j in range(len(tables.centres)):
            design[j] += kernel * tables.whitener[centre, j]
    design[-1] = CONSTANT


@compile_subroutine
def evaluate_template(tables: TemplateTables, capture: int, design: Floats, template: Floats) -> None:
    template[:] = 0
    for j in range(len(design)):
        weight, bits = f32(design[j] * tables.scale), tables.coefficient_bits[capture, j]
        for i in range(len(template)):
            template[i] += weight * _decode_float16(bits[i])


@compile_subroutine
def _decode_float16(bits: np.int16) -> np.float32:
    """Numba has no float16. Zero and subnormals err by up to 2 ** -15, as rounding makes a coefficient of 0.1 do."""
    return np.uint32(((np.int32(bits) << 13) & 0x8FFFE000) + ((127 - 15) << 23)).view(f32)


@compile_subroutine
def compute_inlier_score(tables: TemplateTables, query: Floats, template: Floats, cells: Floats) -> float:
    """Return the mean margin of the cells below `_INLIER_THRESHOLD`. cells: a buffer of (3, cell_count)."""
    _compare_cells(tables, query, template, cells)
    total, total_energy = 0.0, EPSILON * tables.scale**2
    for cell in range(cells.shape[1]):
        total += cells[_ENERGY, cell] * max(_INLIER_THRESHOLD - cells[_LOG_RATIO, cell], 0.0)
        total_energy += cells[_ENERGY, cell]
    return total / total_energy


@compile_subroutine
def _compare_cells(tables: TemplateTables, query: Floats, template: Floats, cells: Floats) -> None:
    """Fill in each cell's residual energy, template energy, and log relative residual."""
    epsilon = f32(EPSILON * tables.scale**2)
    for cell in range(cells.shape[1]):
        residual = expected = observed = f32(0)
        for i in range(tables.cell_edges[cell], tables.cell_edges[cell + 1]):
            residual += (query[i] - template[i]) ** 2
            expected += template[i] ** 2
            observed += query[i] ** 2
        cells[_RESIDUAL, cell] = residual
        cells[_ENERGY, cell] = expected
        cells[_LOG_RATIO, cell] = math.log(residual / (expected + observed + epsilon) + f32(_RESIDUAL_FLOOR))


@compile_subroutine
def _average_log_ratios(tables: TemplateTables, cells: Floats, is_chromatic: bool) -> float:
    """Return the mean over the cells of chroma, or over the others, weighted by the template's energy."""
    total, total_energy = 0.0, EPSILON * tables.scale**2
    for cell in range(cells.shape[1]):
        if (tables.colour_weights[tables.cell_edges[cell]] > 0) == is_chromatic:
            total += cells[_ENERGY, cell] * cells[_LOG_RATIO, cell]
            total_energy += cells[_ENERGY, cell]
    return total / total_energy


@compile_subroutine
def _find_best_cell_ratio(cells: Floats) -> np.float32:
    """Return the lowest log ratio such that the cells up to it hold `_BEST_CELL_FRACTION` of the template's energy."""
    energies, log_ratios = cells[_ENERGY], cells[_LOG_RATIO]
    best = f32(np.inf)
    for limit in log_ratios:
        if limit < best:
            surplus = f32(0)
            for cell in range(len(energies)):
                surplus += energies[cell] * (f32(log_ratios[cell] <= limit) - f32(_BEST_CELL_FRACTION))
            best = limit if surplus >= 0 else best
    return best
