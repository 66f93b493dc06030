"""DINOv2 with its real weights, which are downloaded on first use."""

import sys
from copy import deepcopy

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import create_unseen_views, create_views, render_image, save_and_load
from viewfold import InputError
from viewfold.features import dinov2
from viewfold.metrics import score

NAMES = "van", "latte mug"


@pytest.fixture(scope="module")
def network():
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    try:
        return transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    except OSError:
        pytest.skip("The weights cannot be downloaded.")


@pytest.fixture(scope="module")
def deep_model(network):
    with pytest.MonkeyPatch.context() as patch:  # Each validation query costs a forward pass.
        patch.setattr("viewfold.methods.default.fitting.QUERY_COUNT", 32)
        return viewfold.fit(create_views(*NAMES, azimuths=range(0, 360, 30)), features="dinov2")


def test_model_predicts_and_reloads(deep_model, tmp_path):
    views = create_unseen_views(*NAMES)[::3]
    answers = deep_model.predict(views, closed_set=True)
    scores = score(views, answers)
    assert scores.instance_error_pct == 0
    assert scores.median_deg < 7.5
    assert save_and_load(deep_model, tmp_path).predict(views, closed_set=True) == answers
    assert deep_model.predict(np.zeros((50, 50, 3), np.uint8)).status == "unknown"


def test_pinned_and_unpinned_revisions_share_one_network(network):
    pinned = dinov2.Dinov2().pin_weights()
    assert pinned.revision is not None
    unpinned_network = dinov2._load_network(pinned.source, None, "cpu")
    assert dinov2._load_network(pinned.source, pinned.revision, "cpu") is unpinned_network


def test_half_precision_matches_single_precision(network, deep_model, monkeypatch):
    views = create_unseen_views(*NAMES)[::6]
    single = deep_model.predict(views, closed_set=True)
    half_network = deepcopy(network).half()
    monkeypatch.setattr(dinov2, "_load_network", lambda *_: half_network)
    half = deep_model.predict(views, closed_set=True)
    assert [answer.instance for answer in half] == [answer.instance for answer in single]
    expected_deg = [answer.azimuth_deg for answer in single]
    assert [answer.azimuth_deg for answer in half] == pytest.approx(expected_deg, abs=0.5)


def test_directory_replaces_hub_unless_weights_differ(network, deep_model, tmp_path):
    image = render_image("van", 35)
    features = f"dinov2:{tmp_path / 'same'}"
    network.save_pretrained(tmp_path / "same")
    local = viewfold.fit(create_views("van", azimuths=[0, 90]), features=features, method="nearest")
    np.testing.assert_array_equal(save_and_load(local, tmp_path).describe(image), deep_model.describe(image))
    assert save_and_load(deep_model, tmp_path, features=features).predict(image) == deep_model.predict(image)

    network.layernorm.bias.data += 1
    network.save_pretrained(tmp_path / "changed")
    with pytest.raises(InputError, match="other weights"):
        save_and_load(deep_model, tmp_path, features=f"dinov2:{tmp_path / 'changed'}").predict(image)


def test_directory_without_weights_is_rejected(network, tmp_path):
    with pytest.raises(InputError, match="cannot load DINOv2"):
        viewfold.fit(create_views("van"), features=f"dinov2:{tmp_path}")


def test_missing_extra_error_gives_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install 'viewfold\[deep\]'"):
        viewfold.fit(create_views("van"), features=f"dinov2:{tmp_path}")
