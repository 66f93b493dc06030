"""The data that the tracker's kernels read and write. Angles are in radians between unit vectors."""

from typing import NamedTuple

from viewfold.core.arrays import Bools, Floats, Ints

LOST = -1  # A track's label is this, an instance index, or LOST - 1 - category for a new instance of that category.

# A track hypothesis at one frame is a row of floats with these columns, so that a beam is a plain array.
COST, PARENT, LABEL, CATEGORY, CAPTURE, SYMMETRY, AGE, FAMILIARITY, RADIUS, MODE = range(10)
POSE_VARIANCE, COVARIANCE, SPEED_VARIANCE = 10, 11, 12  # Isotropic. SPEED_VARIANCE is -1 until the frame rate is known.
POSE, VELOCITY, COLUMN_COUNT = 13, 17, 21  # POSE and VELOCITY start zero-padded 4-vectors.


class Measurements(NamedTuple):
    """Each frame's posterior. An NLLR is a negative log-likelihood ratio against the best alternative, in nats."""

    intervals: Floats  # (frame_count, 2): the time since the previous frame, and the median time between frames.
    presence: Floats  # The log odds that a trained instance or category is present.
    familiarity: Floats
    label_nllrs: Floats  # (frame_count, 2): of a trained instance, and of a new one.
    miss_nllrs: Floats  # Of a label or pose that is not among the candidates.
    is_category_level: Bools
    instances: Ints  # From here on, arrays are (frame_count, candidate_count, ...).
    categories: Ints
    captures: Ints
    symmetries: Ints
    candidate_nllrs: Floats
    radii: Floats
    poses: Floats


class MotionModel(NamedTuple):
    modes: Floats  # (mode_count, 2): standard deviations of the change in pose and in speed over a median interval.
    initial_speed: float
    can_change: bool  # Whether the object may be lost, replaced or moved abruptly, and still frames are correlated.
    angle_count: int  # This, `cover` and `azimuth_generator` are the pose space's.
    cover: int
    azimuth_generator: Floats
    radius_per_deviation: float  # The radius that contains 90% of a Gaussian, in standard deviations.
