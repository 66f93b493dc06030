"""Section 5.1: poses as classes of azimuth and elevation, which is 90 degrees minus the paper's zenith angle."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError
from viewfold.methods.parts.settings import PartsSettings


@dataclass(frozen=True)
class PoseClasses:
    """Class indices run through the azimuths of each elevation in turn. Angles are (n, 1) or (n, 2) degrees."""

    n_azimuths: int
    elevations_deg: Floats  # Empty on the circle.

    @classmethod
    def from_angles(cls, angles_deg: Floats, settings: PartsSettings) -> Self:
        """Use the labels' elevations if there are at most `settings.n_elevations`, or else evenly spaced ones."""
        if angles_deg.ndim != 2 or angles_deg.shape[1] not in (1, 2):
            raise InputError(
                "the parts method learns classes of azimuth and elevation; "
                "label the views with azimuth_deg and no roll, or pass --turntable."
            )
        elevations_deg = np.unique(angles_deg[:, 1:].round(3))
        if len(elevations_deg) > settings.n_elevations:
            edges = np.linspace(elevations_deg[0], elevations_deg[-1], settings.n_elevations + 1)
            elevations_deg = (edges[:-1] + edges[1:]) / 2
        return cls(settings.n_azimuths, elevations_deg)

    def __len__(self) -> int:
        return self.n_azimuths * max(len(self.elevations_deg), 1)

    def compute_indices(self, angles_deg: Floats) -> Ints:
        # Rounded first, so that rounding errors do not decide the class of a view on a boundary.
        azimuths = np.floor(angles_deg[:, 0].round(6) * self.n_azimuths / 360 + 0.5).astype(int) % self.n_azimuths
        if not len(self.elevations_deg):
            return azimuths
        return azimuths + self.n_azimuths * np.abs(angles_deg[:, 1:] - self.elevations_deg).argmin(axis=1)

    def centres_deg(self, numbers: Ints) -> Floats:
        elevations, azimuths = np.divmod(numbers, self.n_azimuths)
        elevation_columns = [self.elevations_deg[elevations]] if len(self.elevations_deg) else []
        return np.column_stack([azimuths * (360 / self.n_azimuths), *elevation_columns])
