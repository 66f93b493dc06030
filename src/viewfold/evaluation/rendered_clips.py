"""A substitute for the second paper's synthetic set: varied instances of one category, at four elevations."""

from itertools import product

import numpy as np

from viewfold.core.poses import ROTATIONS
from viewfold.core.views import View
from viewfold.imaging.rendering import Surface, render_crop
from viewfold.imaging.shapes import generate_varied_objects

_ELEVATIONS_DEG = (5, 15, 25, 35)
_AZIMUTHS_DEG = ((np.arange(32) - 1.5) * 360 / 32 % 360).tolist()  # Each four are centred on a multiple of 45.
_SIZE = 96
_BACKDROP = 225.0


def rendered_clips(category: str, n_instances: int = 10) -> list[View]:
    """category: "car" or "chair". Each of 8 x 4 poses has four frames, cropped tightly and lit at random."""
    rng = np.random.default_rng(0)
    views = []
    for shape in generate_varied_objects(category, n_instances, rng):
        surface = Surface.from_meshes([shape.mesh])
        for elevation_deg, azimuth_deg in product(_ELEVATIONS_DEG, _AZIMUTHS_DEG):
            crop = render_crop(surface, ROTATIONS.from_angles(np.array([azimuth_deg, elevation_deg, 0])), _SIZE, rng)
            image = (_BACKDROP + crop[..., 3:] / 255 * (crop[..., :3] - _BACKDROP)).astype(np.uint8)
            views.append(View(image, shape.instance, category, azimuth_deg, elevation_deg, box=(0, 0, _SIZE, _SIZE)))
    return views
