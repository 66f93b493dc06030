"""The backbone against a direct implementation of ResNet-18, its download, and the descriptor that uses it."""

import pickle
import subprocess
import sys
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

import viewfold
from tests.support.detection import create_random_backbone, generate_checkpoint
from tests.support.synthetic import create_unseen_views, create_views, render_image
from viewfold.features.backbone import REVISION, load_backbone
from viewfold.features.resnet import IMAGENET_MEAN, IMAGENET_STD, STRIDES, Stage


def run_reference_network(checkpoint, image):
    """Return the three layers' outputs as (height, width, channel_count), in float64."""

    def extract_windows(tensor, size, stride):
        padded = np.pad(tensor, [(size // 2, size // 2)] * 2 + [(0, 0)])
        return sliding_window_view(padded, (size, size), axis=(0, 1))[::stride, ::stride]

    def convolve(tensor, name, norm, stride=1):
        kernel = checkpoint[f"{name}.weight"]
        output = np.tensordot(extract_windows(tensor, kernel.shape[2], stride), kernel, ([2, 3, 4], [1, 2, 3]))
        standardised = (output - checkpoint[f"{norm}.running_mean"]) / np.sqrt(checkpoint[f"{norm}.running_var"] + 1e-5)
        return standardised * checkpoint[f"{norm}.weight"] + checkpoint[f"{norm}.bias"]

    stem = convolve((image / 255 - IMAGENET_MEAN) / IMAGENET_STD, "conv1", "bn1", 2).clip(0)
    tensor = extract_windows(stem, 3, 2).max(axis=(3, 4))
    outputs = []
    for block, stride in zip([f"layer{n}.{i}" for n in (1, 2, 3) for i in (0, 1)], (1, 1, 2, 1, 2, 1), strict=True):
        branch = convolve(tensor, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        shortcut = tensor if stride == 1 else convolve(tensor, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        tensor = (convolve(branch, f"{block}.conv2", f"{block}.bn2") + shortcut).clip(0)
        outputs.append(tensor)
    return outputs[1::2]


def test_quantised_features_match_the_reference():
    image = render_image("red mug", 40)
    for stage, expected in zip(list(Stage)[1:], run_reference_network(generate_checkpoint(), image), strict=True):
        actual = create_random_backbone().compute_pooled(image[None], ((stage, STRIDES[stage]),))
        assert np.linalg.norm(actual.ravel() - expected.ravel()) < 0.06 * np.linalg.norm(expected)


def test_features_depend_on_neither_batch_nor_threads_nor_pickling():
    backbone = create_random_backbone()
    images = np.array([render_image("van", azimuth) for azimuth in (0, 50, 100)])
    alone = pickle.loads(pickle.dumps(backbone)).compute_cells(images[1:2], thread_count=2)
    assert alone.shape == (1, 12, 12, 451)
    np.testing.assert_array_equal(backbone.compute_cells(images)[1:2], alone)


def test_weights_are_downloaded_at_the_pinned_revision(tmp_path, monkeypatch):
    save_file(generate_checkpoint(), tmp_path / REVISION)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: tmp_path / revision)
    np.testing.assert_array_equal(load_backbone.__wrapped__().ranges, create_random_backbone().ranges)
    (tmp_path / REVISION).write_bytes(b"truncated")
    with pytest.raises(viewfold.InputError, match="is damaged; delete it"):
        load_backbone.__wrapped__()


def test_offline_download_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(viewfold.InputError, match=r"cannot download the weights.*connect once"):
        load_backbone.__wrapped__()


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(viewfold.InputError, match=r"viewfold\[detect\]"):
        load_backbone.__wrapped__()


def test_saved_cnn_model_needs_neither_the_hub_nor_torch(tmp_path):
    model = viewfold.fit(create_views("van", "red mug"), features="cnn")
    queries = create_unseen_views("van", "red mug")
    assert viewfold.metrics.score(queries, model.predict(queries)).instance_error_pct == 0
    model.save(tmp_path / "m")
    np.save(tmp_path / "query.npy", queries[0].image)
    script = (
        "import sys, numpy, viewfold; sys.modules.update(torch=None, huggingface_hub=None);"
        "print(viewfold.load('m').predict(numpy.load('query.npy')))"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert output.stdout.strip() == str(model.predict(queries[0]))


def test_torch_device_gives_the_features_of_onnx_runtime():
    pytest.importorskip("torch")
    backbone, images = create_random_backbone(), np.array([render_image("van", 30)[:64, :48]] * 2)
    pooling = tuple((stage, 16) for stage in Stage)
    for compute in (lambda each: each.compute_cells(images), lambda each: each.compute_pooled(images, pooling)):
        expected, actual = compute(backbone), compute(replace(backbone, device="cpu:0"))
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)
