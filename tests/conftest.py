"""Models of rendered objects. A fit on images takes seconds, so each is made once."""

import os

import pytest

# Before NumPy loads. On a busy machine its threads wait for each other, and small fits take ten times as long.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("tests.support")

import viewfold  # noqa: E402
from tests.support.detection import (  # noqa: E402
    DETECTED,
    MINIMAL_BUDGET,
    MINIMAL_PATCH_BUDGET,
    SMALL_BUDGET,
    SMALL_PATCH_BUDGET,
    create_random_backbone,
)
from tests.support.synthetic import TRAINED, create_views  # noqa: E402
from viewfold.detection.learned import training  # noqa: E402
from viewfold.features import backbone  # noqa: E402
from viewfold.refinement import patch_training  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def replace_pretrained_network():
    """No test downloads weights, or spends minutes on a detector."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbone, "load_backbone", create_random_backbone)
        patch.setattr(training, "BUDGET", SMALL_BUDGET)
        patch.setattr(patch_training, "BUDGET", SMALL_PATCH_BUDGET)
        yield


@pytest.fixture
def minimal_budget(monkeypatch):
    """For tests of a detector's bookkeeping, which need no accuracy."""
    monkeypatch.setattr(training, "BUDGET", MINIMAL_BUDGET)
    monkeypatch.setattr(patch_training, "BUDGET", MINIMAL_PATCH_BUDGET)


@pytest.fixture(scope="session")
def detecting_model(replace_pretrained_network):
    return viewfold.fit(create_views(*DETECTED), detect=True)


@pytest.fixture(scope="session")
def model():
    return viewfold.fit(create_views(*TRAINED))


@pytest.fixture(scope="session")
def lone_model():
    return viewfold.fit(create_views("van"))


@pytest.fixture(scope="session")
def parts_model():
    """Each instance is named after its order of symmetry."""
    return viewfold.fit(create_views(0, 1, 2, 3, 4, 6, azimuths=range(0, 360, 10)))
