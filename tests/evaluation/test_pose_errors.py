import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from viewfold import Camera
from viewfold.evaluation.pose_errors import FRACTIONS, ScoredMesh
from viewfold.imaging.rendering import Surface

CAMERA = Camera(500, 500, 319.5, 239.5)
SLAB = Surface.from_meshes([trimesh.creation.box((100, 60, 0.01))])
TRUTH = np.column_stack([np.eye(3), (0, 0, 500)])
HALF_TURN = np.diag([-1.0, -1, 1, 1])


def create_mesh(*symmetries):
    return ScoredMesh(SLAB, 100.0, np.array([np.eye(4), *symmetries]))


def shift_pose(offset_mm):
    return np.column_stack([np.eye(3), TRUTH[:, 3] + offset_mm])


def test_translation_gives_its_own_length():
    assert create_mesh().compute_mssd(shift_pose((3, 4, 0)), TRUTH) == pytest.approx(0.05)
    assert create_mesh().compute_mspd(shift_pose((3, 4, 0)), TRUTH, CAMERA) == pytest.approx(5, abs=1e-3)


def test_symmetry_cancels_its_rotation():
    turned = np.column_stack([Rotation.from_euler("z", 180, degrees=True).as_matrix(), TRUTH[:, 3]])
    assert create_mesh().compute_mssd(turned, TRUTH) == pytest.approx(np.hypot(1, 0.6))
    assert create_mesh(HALF_TURN).compute_mssd(turned, TRUTH) == pytest.approx(0, abs=1e-9)
    assert create_mesh(HALF_TURN).compute_mspd(turned, TRUTH, CAMERA) == pytest.approx(0, abs=1e-9)


def test_vsd_is_the_visible_fraction_that_differs():
    table_mm = np.full((480, 640), 500.0)
    shifted = create_mesh().compute_vsds(shift_pose((25, 0, 0)), TRUTH, CAMERA, table_mm)
    assert shifted == pytest.approx(np.full(10, 1 - 75 / 125))
    nearer = create_mesh().compute_vsds(shift_pose((0, 0, -12)), TRUTH, CAMERA, table_mm)
    assert ((nearer == 1) == (FRACTIONS < 0.12)).all()
    table_mm[:, :320] = table_mm[:, 370:] = 400  # They hide every pixel that differs.
    assert create_mesh().compute_vsds(shift_pose((25, 0, 0)), TRUTH, CAMERA, table_mm) == pytest.approx(np.zeros(10))
