"""The second paper's figures. They need the extra `plots`."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels, group_indices
from viewfold.core.errors import require_extra
from viewfold.core.views import View
from viewfold.evaluation.clip_set import ClipSet
from viewfold.io.atomic import write_atomically
from viewfold.io.outputs import prepare_output_paths
from viewfold.methods.parts import Parts, PartsSettings
from viewfold.methods.parts.classes import PoseClasses
from viewfold.pipeline.trainers import create_part_grids

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HALF_FRACTIONS = (0.7, 0.7)  # Of the two selection stages, which together keep about half of the parts.
_FILE_NAMES = ("trajectories.png", "kept-parts.png", "confusion.png", "errors.png")
_MAX_LABELLED_CLASSES = 16


def prepare_figure_paths(directory: str | os.PathLike[str], views: Sequence[View]) -> list[Path]:
    """Fail before the experiments run if Matplotlib is missing or the directory is unusable."""
    _create_figure(1, 1)
    return prepare_output_paths(directory, _FILE_NAMES, views)


def write_figures(paths: list[Path], clips: ClipSet, settings: PartsSettings, poses: Mapping[str, Floats]) -> None:
    """poses: each method's held-out prediction for every segment. Selection is plotted for a fit to all clips."""
    grids = create_part_grids(settings)
    parts = clips.fit_parts(grids, np.ones(len(clips.poses), bool), settings)
    if parts.is_kept.all() and settings.shared is None and settings.rare is None:
        parts = parts.with_shares(*HALF_FRACTIONS)  # Otherwise there is no selection to plot.
    true_classes = clips.quantise_poses(clips.segment_poses, parts.classes)
    methods = [method for method in ("parts", "holistic", "pyramid", "default") if method in poses]
    errors_deg = {method: clips.compute_errors_deg(poses[method], parts.classes) for method in methods}
    examples = dict(zip(true_classes.tolist(), clips.crops[clips.segments[:, 0]], strict=True))
    figures = (
        _plot_trajectories(parts),
        _plot_kept_parts(parts, grids[parts.choices.descriptor].boxes, examples),
        _plot_confusion(parts.classes, true_classes, clips.quantise_poses(poses["parts"], parts.classes)),
        _plot_errors(parts.classes.centres_deg(true_classes)[:, 0], errors_deg),
    )
    for path, figure in zip(paths, figures, strict=True):
        figure.savefig(content := io.BytesIO(), format="png", metadata={"Software": "viewfold"})
        write_atomically(path, content.getvalue())


def _plot_trajectories(parts: Parts) -> Figure:
    """Figure 3: a line for each instance, with its poses in colour, before and after selection."""
    figure = _create_figure(11, 5)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, model, title in zip(panels, (parts.with_shares(1, 1), parts), ("Before", "After"), strict=True):
        embedding = model.trajectories()
        points = embedding.points[:, :2]
        for rows in group_indices(embedding.labels.instances):
            for ring in group_indices(embedding.labels.poses[rows] // parts.classes.n_azimuths):
                axes.plot(*points[np.append(rows[ring], rows[ring[0]])].T, color="0.6", linewidth=0.4, zorder=0)
        azimuths_deg = parts.classes.centres_deg(embedding.labels.poses)[:, 0]
        markers = axes.scatter(*points.T, c=azimuths_deg, cmap="hsv", vmin=0, vmax=360, s=12)
        terms = f"{embedding.misalignment:.2f} - {embedding.expansion:.2f} = {embedding.objective():.2f}"
        axes.set(title=f"{title} selection. Eq. 8: {terms}", aspect="equal")
    figure.colorbar(markers, ax=panels, label="azimuth (°)")
    return figure


def _plot_kept_parts(parts: Parts, boxes: Floats, examples: Mapping[int, Pixels]) -> Figure:
    """Plot how often each part was kept in each pose class, below an example crop if there is one."""
    from matplotlib.collections import PolyCollection

    poses = np.unique(parts.labels.poses)
    column_count = min(len(poses), 8)
    row_count = math.ceil(len(poses) / column_count)
    figure = _create_figure(1.4 * column_count + 1, 3 * row_count)
    corners = boxes[:, None, :2] + boxes[:, None, 2:] * [(0, 0), (1, 0), (1, 1), (0, 1)]
    for index, (pose, title) in enumerate(zip(poses.tolist(), _format_classes(parts.classes, poses), strict=True)):
        axes = figure.add_subplot(row_count, column_count, index + 1, title=title, xticks=[], yticks=[])
        axes.imshow(examples.get(pose, np.full((1, 1, 3), 255)), extent=(0, 1, 0, -1))
        kept_pct = 100 * parts.is_kept[:, parts.labels.poses == pose].mean(axis=1)
        axes.add_collection(cells := PolyCollection(list(corners), array=kept_pct, clim=(0, 100)))
        axes.set_ylim(1, -1)
    figure.colorbar(cells, ax=figure.axes, label="% of segments that keep the part")
    return figure


def _plot_confusion(classes: PoseClasses, true_classes: Ints, predicted_classes: Ints) -> Figure:
    """Figure 5a."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (true_classes, predicted_classes), 1)
    percents = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure = _create_figure(7, 6)
    axes = figure.add_subplot(xlabel="answered pose", ylabel="true pose")
    figure.colorbar(axes.imshow(percents, cmap="Blues", vmin=0, vmax=100), label="% of the true pose's segments")
    ticks = np.arange(0, len(classes), math.ceil(len(classes) / _MAX_LABELLED_CLASSES))
    axes.set_xticks(ticks, _format_classes(classes, ticks), rotation=90)
    axes.set_yticks(ticks, _format_classes(classes, ticks))
    if len(classes) <= _MAX_LABELLED_CLASSES:
        for row, column in np.argwhere(counts):
            colour = "white" if percents[row, column] > 50 else "black"
            axes.text(column, row, f"{percents[row, column]:.0f}", ha="center", va="center", color=colour)
    return figure


def _plot_errors(azimuths_deg: Floats, errors_deg: Mapping[str, Floats]) -> Figure:
    """Figure 5b: each method's mean error, by the azimuth of the true class."""
    figure = _create_figure(8, 4)
    axes = figure.add_subplot(xlabel="true azimuth (°)", ylabel="mean error (°)", xticks=range(0, 360, 45))
    centres = np.unique(azimuths_deg)
    for method, errors in errors_deg.items():
        axes.plot(centres, [errors[azimuths_deg == centre].mean() for centre in centres], marker="o", label=method)
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside right upper")
    return figure


def _format_classes(classes: PoseClasses, indices: Ints) -> list[str]:
    return [", ".join(f"{angle:.0f}°" for angle in centre) for centre in classes.centres_deg(indices)]


def _create_figure(width_inches: float, height_inches: float) -> Figure:
    with require_extra("plots", "drawing the figures"):
        from matplotlib.figure import Figure
    return Figure((width_inches, height_inches), layout="constrained")
