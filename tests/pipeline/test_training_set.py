"""What `fit` takes for the objects of a directory."""

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import BACKDROP, render_image, write_images
from viewfold import InputError
from viewfold.io.images import write_image


def test_directory_whose_manifest_names_several_objects_is_rejected(tmp_path):
    write_images(tmp_path, "0.png", "1.png")
    (tmp_path / "views.csv").write_text("image,instance\n0.png,a\n1.png,b\n")
    with pytest.raises(InputError, match=r"views\.csv names several"):
        viewfold.fit(tmp_path, method="nearest")


@pytest.mark.parametrize("other", ["masks", "Depth"])
def test_mask_and_depth_directories_are_not_objects(tmp_path, other):
    write_images(tmp_path, "van/rgb/0.png", f"van/{other}/0.png")
    assert [view.instance for view in viewfold.read_views(tmp_path)] == ["van"]


def test_directory_name_is_stripped_of_spaces(tmp_path):
    write_images(tmp_path, "van /0.png")
    assert [view.instance for view in viewfold.read_views(tmp_path)] == ["van"]


def test_background_image_is_excluded_from_the_views(tmp_path):
    write_images(tmp_path, "van/0.png", "van/1.png")
    write_image(tmp_path / "empty.png", np.full_like(render_image("van", 0), BACKDROP))
    model = viewfold.fit(tmp_path, background=tmp_path / "empty.png", method="nearest")
    assert [capture.view_count for capture in model.label_map.captures] == [2]
