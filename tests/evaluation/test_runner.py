"""Which methods the runner fits, and that its cache does not change their answers."""

from collections import Counter

import viewfold
from tests.support.synthetic import assert_answers_close, create_unseen_views, create_views
from viewfold.evaluation import runner as runner_module
from viewfold.evaluation.runner import Runner
from viewfold.methods.hma import HmaSettings
from viewfold.methods.nearest import NearestView
from viewfold.pipeline.trainers import TRAINERS, Trainer

AZIMUTHS_DEG = range(0, 360, 45)


def test_predictions_equal_fit_and_predict_with_cold_and_warm_cache(lone_model):
    runner = Runner(["default"])
    training = create_views("van")
    queries = create_unseen_views("van")
    [predictions] = runner.run_splits([(training, queries)] * 2, runner.create_variants(training)).values()
    expected = lone_model.predict(queries, closed_set=True)
    assert_answers_close([prediction.answer for prediction in predictions], expected * 2)


def test_each_view_is_described_once_and_full_cache_gives_same_rows(monkeypatch):
    views = create_views("van", "pickup", "red mug", azimuths=AZIMUTHS_DEG)
    call_counts = Counter()

    def compute_thumbnail(crop):
        call_counts[crop.tobytes()] += 1
        return crop[::16, ::16].ravel() / 255

    options = {"methods": ["nearest", "svm", "ridge"], "features": compute_thumbnail}
    rows = viewfold.evaluate(views, "instances", **options)
    assert list(call_counts.values()) == [1] * len(views)
    monkeypatch.setattr(runner_module, "DEFAULT_CACHE_BYTES", 0)
    assert viewfold.evaluate(views, "instances", **options) == rows
    assert min(call_counts.values()) > 2


def test_paper_settings_replace_method_name_and_baselines_run_on_each_descriptor():
    settings = HmaSettings(n_centres=5)
    variants = Runner(["svm", "hma", "default"]).create_variants(create_views("van", azimuths=[0]), settings)
    expected = [(settings, "paper-hog"), ("svm", "paper-hog"), ("default", "hog"), ("svm", "hog")]
    assert [(variant.method, variant.descriptor.label) for variant in variants] == expected


def test_registered_method_can_be_evaluated():
    class CustomMethod(NearestView):
        name = "custom"

    views = create_views("van", "pickup", azimuths=AZIMUTHS_DEG)
    TRAINERS.append(Trainer(CustomMethod))
    try:
        custom_row, nearest_row = viewfold.evaluate(views, methods=["custom", "nearest"])
    finally:
        TRAINERS.pop()
    assert custom_row == nearest_row | {"method": "custom"}
