"""The report's figures, and its page in a browser."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import viewfold
from tests.support.browser import (
    XSS_PAYLOAD,
    assert_fits_mobile_viewport,
    open_browser_page,
    rename_instance,
    requires_chromium,
)
from tests.support.synthetic import (
    TRAINED,
    create_descriptor_table,
    create_views,
    fit_descriptor_model,
    over_all_spaces,
    render_image,
    save_and_load,
)
from viewfold import InputError, View
from viewfold.core.poses import CIRCLE, NO_POSE, SPHERE
from viewfold.report import report_facts, write_report

SECTIONS = ["Accuracy in cross-validation", "Objects", "Held-out views", "The worst views", "Calibration"]
SECTIONS += ["What was learned"]


@over_all_spaces
def test_every_pose_space_has_held_out_scores(space):
    facts = json.loads(json.dumps(report_facts(fit_descriptor_model(space)), allow_nan=False))
    assert len(facts["objects"]) == 9
    assert facts["held_out"]["all"]["named"] > 0.9
    if space.has_pose:
        assert facts["held_out"]["compared"]["mean_deg"] < facts["held_out"]["nearest"]["mean_deg"]


def test_held_out_views_do_not_leak_into_their_fold():
    """Noise can be memorised but not learned, so only a view that leaked would be classified correctly."""
    arguments = create_descriptor_table(CIRCLE)
    arguments["descriptors"] = np.random.default_rng(0).normal(size=arguments["descriptors"].shape)
    facts = report_facts(viewfold.fit_descriptors(**arguments))
    scores = facts["held_out"]["all"]
    assert scores["named"] < 0.3
    assert scores["median_deg"] > 45
    assert facts["held_out"]["nearest"]["named"] < 0.3
    assert facts["calibration"]["sorts"][0]["named"] < 0.3
    confusion_count = sum(view_count for _, _, view_count in facts["held_out"]["confusions"])
    assert confusion_count == round(scores["n_views"] * (1 - scores["named"]))


def test_nearest_style_has_same_category():
    styles = np.array([row["style"] for row in report_facts(fit_descriptor_model(CIRCLE))["objects"]])
    nearest = np.linalg.norm(styles[:, None] - styles, axis=2).argsort(axis=1)[:, 1]
    assert (nearest % 3 == np.arange(9) % 3).all()


def test_edits_update_held_out_views(model, tmp_path):
    def get_held_out_views(model):
        facts = report_facts(replace(model, stored_views=None))
        instances = [row["instance"] for row in facts["objects"]]
        return dict(zip(instances, facts["held_out"]["by_capture"], strict=True))

    edited = viewfold.add(viewfold.remove(model, "red mug"), create_views("saloon"))
    edited = viewfold.set_zero(edited, "van", render_image("van", 90))
    before = get_held_out_views(model)
    after = get_held_out_views(save_and_load(edited, tmp_path))
    assert after["pickup"] == before["pickup"]
    assert after["saloon"]
    assert "red mug" not in after
    azimuth_shifts_deg = np.subtract(before["van"], after["van"])[:, 0] % 360
    np.testing.assert_allclose(azimuth_shifts_deg, 90, atol=1)


def test_path_without_html_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match="html"):
        write_report(fit_descriptor_model(CIRCLE), tmp_path / "views.csv")


@requires_chromium
def test_page_works_offline_for_every_method_and_escapes_names(model, tmp_path):
    def open_report(model):
        """Return the section titles."""
        write_report(model, tmp_path / "report.html", title=XSS_PAYLOAD)
        page.goto((tmp_path / "report.html").as_uri())
        assert_fits_mobile_viewport(page)
        assert not re.search(r"\b(NaN|undefined|null|false)\b", page.inner_text("body"))
        return page.locator("h2").all_inner_texts()

    with open_browser_page(tmp_path.as_uri()) as page:
        assert open_report(rename_instance(model, "van", XSS_PAYLOAD)) == SECTIONS
        assert page.inner_text("h1") == XSS_PAYLOAD
        assert page.locator("#list tbody tr").count() == len(TRAINED)
        page.click("#list thead button")
        names = page.locator("#list tbody button").all_inner_texts()
        assert names == sorted(names)
        page.fill("#search", "ALERT")
        page.click("#list tbody button")
        assert page.inner_text("#detail h3") == XSS_PAYLOAD
        first_frame = page.locator(".turntable").screenshot()
        page.fill("#detail input", "9")
        assert "Azimuth 90°" in page.inner_text("#detail")
        assert page.locator(".turntable").screenshot() != first_frame

        open_report(viewfold.recalibrate(replace(model, stored_views=None), ignore=[render_image("saloon", 0)]))
        assert "Recalibrated with 0 known images and 1 ignored image." in page.inner_text("#about")

        assert open_report(fit_descriptor_model(SPHERE)) == SECTIONS
        assert open_report(fit_descriptor_model(NO_POSE)) == SECTIONS[:3] + SECTIONS[4:]
        for method in ("hma", "nearest"):
            assert open_report(fit_descriptor_model(CIRCLE, method)) == [*SECTIONS[:2], "What was learned"]
        assert open_report(viewfold.fit([View(render_image("van", 0), "van")], method="nearest")) == SECTIONS[:2]

        open_report(viewfold.fit_descriptors(**create_descriptor_table(CIRCLE, range(70)), method="nearest"))
        page.click("#next")
        assert page.inner_text("#list tbody button") == "object15"
