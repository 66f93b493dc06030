"""Table 1 of Zhang et al. (section 6.3): synthesise every fourth view of a turn from the other three quarters."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.errors import InputError, quote_text
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.poses import CIRCLE
from viewfold.core.views import View
from viewfold.imaging.cropping import resize_image
from viewfold.imaging.morphing import convert_to_pixels
from viewfold.pipeline.interpolation import ViewInterpolator, find_surrounding_views
from viewfold.pipeline.keyframes import Keyframes
from viewfold.sources.labels import label_views
from viewfold.sources.reading import read_object_image
from viewfold.splits import partition_views

_PUBLISHED_ON_COIL_20 = {"RBF map": 361, "Isomap": 704, "LLE": 950, "Laplacian eigenmaps": 7033}
_MIN_VIEW_COUNT = 8
_NEIGHBOUR_COUNT = 4
_LUMA = np.array([0.299, 0.587, 0.114])


def synthesis_table(views: Sequence[View], progress: Progress = ignore_progress) -> list[dict[str, Any]]:
    """Return each `method`, its `mse` in squared grey levels, and the value `published_on_coil_20` or None.

    Every method synthesises from keyframes, as a model stores them, and is compared with the original image.
    """
    labels = label_views(views)
    if labels.space.has_elevation or not labels.space.has_pose:
        raise InputError(f"the views' pose is {labels.space}; label them with azimuth_deg alone.")
    errors: dict[str, list[float]] = defaultdict(list)
    for index, name in enumerate(labels.instance_names):
        rows = labels.instances == index
        poses = labels.poses[rows]
        if len(poses) < _MIN_VIEW_COUNT:
            raise InputError(f"{quote_text(name)} has {len(poses)} views; give at least {_MIN_VIEW_COUNT} of each.")
        is_training = np.arange(len(poses)) % 4 != 3
        training, queries = partition_views([views[row] for row in labels.order[rows]], is_training)
        keyframes = Keyframes.from_views(training, poses[is_training], np.zeros(len(training), int), CIRCLE)
        interpolator = ViewInterpolator(CIRCLE, keyframes, keyframes.get_capture_rows(0))
        targets = [resize_image(read_object_image(view), *interpolator.size) @ _LUMA for view in queries]
        for method, synthesise in _create_synthesisers(interpolator).items():
            pairs = zip(poses[~is_training], targets, strict=True)
            errors[method] += [np.mean((synthesise(pose) @ _LUMA - target) ** 2) for pose, target in pairs]
        progress("Drawing", index + 1, len(labels.instance_names))
    return [
        {"method": method, "mse": float(np.mean(values)), "published_on_coil_20": _PUBLISHED_ON_COIL_20.get(method)}
        for method, values in errors.items()
    ]


def _create_synthesisers(interpolator: ViewInterpolator) -> dict[str, Callable[[Floats], Pixels]]:
    from scipy.interpolate import RBFInterpolator
    from sklearn.manifold import Isomap, LocallyLinearEmbedding, SpectralEmbedding

    images = np.array([interpolator.get_image(view) for view in range(len(interpolator.poses))], float)

    def interpolate(values: Floats, pose: Floats) -> Floats:
        neighbours, weights = find_surrounding_views(CIRCLE, interpolator.poses, pose)
        return np.tensordot(weights, values[neighbours], 1)

    def fit_embedding(embedder: Any) -> Callable[[Floats], Pixels]:
        """Fit a thin-plate map from a 2-D embedding to images. A new pose is embedded between its neighbours."""
        with warnings.catch_warnings(action="ignore"):  # A disconnected graph is a weakness of the baseline itself.
            points = embedder.fit_transform(images.reshape(len(images), -1))
        points /= np.abs(points).max()
        spline = RBFInterpolator(points, np.eye(len(points)), smoothing=1e-6)
        return lambda pose: convert_to_pixels(np.tensordot(spline(interpolate(points, pose)[None])[0], images, 1))

    return {
        "Optical flow (default)": interpolator.interpolate_by_flow,
        "Cross-fade": lambda pose: convert_to_pixels(interpolate(images, pose)),
        "RBF map": interpolator.interpolate_by_rbf,
        "Isomap": fit_embedding(Isomap(n_neighbors=_NEIGHBOUR_COUNT, eigen_solver="dense")),
        "LLE": fit_embedding(LocallyLinearEmbedding(n_neighbors=_NEIGHBOUR_COUNT, eigen_solver="dense")),
        "Laplacian eigenmaps": fit_embedding(SpectralEmbedding(n_neighbors=_NEIGHBOUR_COUNT + 1, random_state=0)),
    }
