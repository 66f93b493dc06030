"""Training views cover the poses between them, and none far outside."""

import numpy as np
import pytest

from viewfold.core.poses import CIRCLE, ROTATIONS, SPHERE
from viewfold.methods.default.basis import compute_coverage


@pytest.mark.parametrize("space", [SPHERE, ROTATIONS], ids=str)
@pytest.mark.parametrize("view_count", [30, 100, 150, 190, 200, 400])
def test_views_over_the_whole_space_cover_it(space, view_count):
    rng = np.random.default_rng(0)
    queries = space.sample_poses(2000, rng)
    assert compute_coverage(space, space.create_grid(view_count), queries).mean() > 0.98
    assert compute_coverage(space, space.sample_poses(view_count, rng), queries).mean() > 0.85


@pytest.mark.parametrize("view_count", [100, 190])
def test_views_in_a_range_of_rotations_cover_that_range_only(view_count):
    poses = ROTATIONS.sample_poses(5000, np.random.default_rng(0))
    distances_deg = ROTATIONS.compute_distance_deg(poses, poses[0])
    is_seen = compute_coverage(ROTATIONS, poses[distances_deg < 90][:view_count], poses)
    assert is_seen[distances_deg < 90].mean() > 0.9
    assert not is_seen[distances_deg > 130].any()


@pytest.mark.parametrize(("step_deg", "margin_deg"), [(1, 20), (10, 20), (30, 30), (45, 45)])
def test_views_on_an_arc_cover_it_with_a_margin(step_deg, margin_deg):
    poses = CIRCLE.from_angles(np.arange(0.0, 181, step_deg)[:, None])
    queries = CIRCLE.create_grid(360)
    distances_deg = CIRCLE.compute_distance_deg(queries[:, None], poses).min(axis=1)
    is_seen = compute_coverage(CIRCLE, poses, queries)
    assert is_seen[distances_deg < margin_deg - 4].all()
    assert not is_seen[distances_deg > margin_deg + 1].any()
