"""The kinds of data that `read_views` accepts."""

import numpy as np
import pytest

from viewfold.core.errors import InputError
from viewfold.sources import read_views


def test_image_path_and_sequence_need_no_file():
    (view,) = read_views("./missing.JPG")
    assert view.given_as == "./missing.JPG"
    assert read_views((view, view)) == [view, view]


@pytest.mark.parametrize("data", ["", "missing", "missing.csv", __file__, None, ["a.png"], np.zeros((2, 2))])
def test_unsupported_data_is_rejected(data):
    with pytest.raises(InputError):
        read_views(data)
