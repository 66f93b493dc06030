"""What the report's page tells a user who has a problem, in a browser."""

import base64
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import viewfold
from tests.support.browser import (
    XSS_PAYLOAD,
    assert_fits_mobile_viewport,
    open_browser_page,
    rename_instance,
    requires_chromium,
)
from tests.support.detection import render_frame
from tests.support.labels import fit_quickly, save_images, write_relabelled_manifest
from tests.support.synthetic import (
    create_descriptor_table,
    create_unseen_views,
    create_views,
    fit_descriptor_model,
    get_mesh,
)
from viewfold import View
from viewfold.core.poses import CIRCLE
from viewfold.io.images import decode_jpeg
from viewfold.methods.validation import QueryKind
from viewfold.report import objects, write_report

pytestmark = requires_chromium


@pytest.fixture(scope="module")
def open_report(tmp_path_factory):
    """A function from a model, and the options of `write_report`, to its page."""
    directory = tmp_path_factory.mktemp("report")

    def open_page(model, **options):
        write_report(model, directory / "report.html", **options)
        page.goto((directory / "report.html").as_uri())
        assert_fits_mobile_viewport(page)
        assert not re.search(r"\b(NaN|undefined|null|false)\b", page.inner_text("body"))
        page.set_viewport_size({"width": 1200, "height": 800})
        return page

    with open_browser_page(directory.as_uri()) as page, pytest.MonkeyPatch.context() as patch:
        patch.setattr(objects, "_STRIP_SIZES", {np.inf: (2, 32)})  # Drawing the turns takes most of a report's time.
        yield open_page


def fit_circle_model(azimuths_deg, instance_count=2):
    poses = CIRCLE.from_angles(np.array(azimuths_deg, float)[:, None])
    return viewfold.fit_descriptors(**create_descriptor_table(CIRCLE, range(instance_count), poses))


def read_image(locator):
    content = base64.b64decode(locator.get_attribute("src").partition(",")[2])
    return decode_jpeg(np.frombuffer(content, np.uint8)).astype(float)


def test_wrong_labels_come_first_with_their_own_files_rows_labels_and_images(open_report, tmp_path):
    views = save_images(tmp_path, create_views("van", azimuths=range(-180, 180, 15)))
    views[4] = replace(views[4], image=views[4].image.rename(tmp_path / "images" / "<img src=x onerror=alert(1)>.png"))
    changes = {4: {"azimuth_deg": -15}, 18: {"azimuth_deg": 7}}  # The first duplicates another row's pose.
    page = open_report(fit_quickly(write_relabelled_manifest(tmp_path / "views.csv", views, changes)))
    assert page.inner_text("#verdict .finding") == "2 training labels look wrong."
    assert page.locator("h2").first.inner_text() == "Suspect labels"
    for index, change in changes.items():
        card = page.locator(
            "#suspects .card", has_text=f"images/{views[index].image.name} (views.csv, row {index + 2})"
        )
        assert f"Labelled: van, azimuth {change['azimuth_deg']}°" in card.inner_text()
        suggested_deg = float(re.search(r"Looks like: van, azimuth (\S+)°", card.inner_text())[1])
        assert suggested_deg == pytest.approx(views[index].azimuth_deg, abs=5)
        shown = read_image(card.locator("img").first)
        images = (np.array(Image.open(view.image).resize(shown.shape[1::-1])) for view in views)
        assert np.argmin([np.abs(image - shown).mean() for image in images]) == index
    worst_cards = page.locator("#worst .card").all_inner_texts()
    assert worst_cards
    for text in worst_cards:
        assert re.match(r"images/van-(\S+)\.png \(views\.csv, row \d+\)\s+Labelled: van, azimuth \1°", text)


@pytest.fixture(scope="module")
def confused_model():
    """Objects 1 to 15 differ only by noise."""
    table = create_descriptor_table(CIRCLE, range(16), CIRCLE.create_grid(12))
    descriptors = table["descriptors"].reshape(16, 12, -1)
    descriptors[1:] = np.random.default_rng(0).normal(descriptors[1], 0.02, descriptors[1:].shape)
    return viewfold.fit_descriptors(**table)


def test_misnamed_views_do_not_crowd_out_the_largest_pose_error(open_report, confused_model):
    page = open_report(confused_model)
    views = confused_model.method.validation.held_out
    largest_deg = views.errors_deg[views.captures == views.predicted_captures].max()
    assert page.locator("#misnamed .card").count() == 6
    assert f"({largest_deg:.1f}° off)" in page.locator("#pose-errors .card").first.inner_text()


def test_every_confusion_is_on_its_card_and_in_the_searchable_table(open_report, confused_model):
    page = open_report(confused_model)
    views = confused_model.method.validation.held_out
    pairs = zip(views.captures, views.predicted_captures, strict=True)
    expected = {(f"object{actual}", f"object{predicted}") for actual, predicted in pairs if actual != predicted}

    def read_pairs():
        for button in page.get_by_text("Show all").all():
            button.click()
        names = page.locator("#confusions td button").all_inner_texts()
        return set(zip(names[::2], names[1::2], strict=True))

    assert len(expected) > page.locator("#confusions tbody tr").count()
    assert read_pairs() == expected
    page.fill("#search", "object7")
    assert read_pairs() == {pair for pair in expected if "object7" in pair}
    page.press("#search", "Enter")
    on_card = page.locator("#detail li button").all_inner_texts()
    assert on_card
    assert set(on_card) == {predicted for actual, predicted in expected if actual == "object7"}


def test_sound_model_has_a_plain_verdict_above_all_else(open_report):
    page = open_report(fit_descriptor_model(CIRCLE))
    assert re.match(r"The training data is sound.*Next step: None is needed", page.inner_text("main"), re.DOTALL)


def test_both_gaps_of_an_object_are_shaded_and_advised(open_report):
    page = open_report(fit_circle_model([*range(0, 91, 10), *range(160, 271, 10)]))
    assert "object0 from 90° to 160° and from 270° to 0°" in page.inner_text("#verdict")
    widths = [float(band.get_attribute("width")) for band in page.locator("#detail .gap").all()]
    assert np.divide(widths, sum(widths)) == pytest.approx([70 / 160, 90 / 160])


def test_captures_that_together_cover_a_turn_need_no_advice(open_report):
    views = [replace(view, capture=f"half {view.azimuth_deg // 180}") for view in create_views("van")]
    page = open_report(fit_quickly(views))
    assert page.locator("#list tbody tr").count() == 2
    assert "None is needed" in page.inner_text("#verdict")
    assert page.locator("#detail .gap").count() == 0


def test_error_of_exactly_20_degrees_is_not_over_20(open_report):
    page = open_report(fit_circle_model(range(0, 360, 20)))
    assert page.locator("#accuracy tr", has_text="Median error").locator("td").last.inner_text() == "20.0°"
    assert page.locator("#accuracy tr", has_text="over 20°").locator("td").last.inner_text() == "0%"


def test_headline_coverage_leaves_out_augmented_copies(open_report, model, monkeypatch):
    check = model.method.check_calibration()
    is_real = (check.kinds == QueryKind.KNOWN) & ~check.is_augmented
    check.is_covered[:] = 1
    check.is_covered[is_real] = np.arange(is_real.sum()) % 4 == 0
    monkeypatch.setattr(type(model.method), "check_calibration", lambda method: check)
    tile = open_report(model).locator("#summary .card", has_text="within their uncertainty")
    assert float(tile.locator(".headline").inner_text().rstrip("%")) == pytest.approx(25, abs=1)


def test_figures_stay_in_view_beside_a_long_name(open_report, confused_model):
    page = open_report(rename_instance(confused_model, "object1", "x" * 142))
    page.fill("#search", "xxx")
    for table in page.locator("#list .scroll, #confusions .scroll").all():
        assert table.evaluate("element => element.scrollWidth <= element.clientWidth")
    assert "x" * 142 in page.inner_text("#list")


def test_list_works_by_keyboard_and_search_ignores_accents(open_report):
    page = open_report(rename_instance(fit_descriptor_model(CIRCLE), "object4", "Crème"))
    page.focus("#list thead button")
    for direction, first_name in (("ascending", "Crème"), ("descending", "object8")):
        page.keyboard.press("Enter")
        assert page.inner_text(f"[aria-sort={direction}] button:focus") == "Object"
        assert page.inner_text("#list tbody button") == first_name
    page.fill("#search", "creme")
    page.keyboard.press("Enter")
    assert page.inner_text("#detail :focus h3") == "Crème"


def test_failing_test_images_are_shown_with_their_reasons(open_report, lone_model, tmp_path):
    views = save_images(tmp_path, create_unseen_views("van") + create_views("red mug", azimuths=[0, 90]))
    changes = {0: {"azimuth_deg": 94}, 1: {"instance": XSS_PAYLOAD, "category": None}}
    changes[12] = {"instance": "van", "category": "car"}
    manifest = write_relabelled_manifest(tmp_path / "test.csv", views, changes)
    page = open_report(lone_model, test=manifest)
    assert page.inner_text("#verdict .finding") == "The model fails on 3 of 14 test images."
    unnamed, misposed, accepted = page.locator("#test .failures .card").all_inner_texts()
    assert "images/red mug-0.png (test.csv, row 14)" in unnamed
    assert lone_model.predict(views[12]).reason in unnamed
    assert re.search(r"row 2\).*Wrong pose.*(89|90|91)° from the label", misposed, re.DOTALL)
    assert XSS_PAYLOAD in accepted
    [row] = viewfold.evaluate(manifest, model=lone_model)
    assert page.inner_text("#test .headline") == f"{row['correct_pct']:.0f}%"
    assert "every labelled test image correctly" in open_report(lone_model, test=views[:12]).inner_text("#verdict")


def test_detector_is_measured_on_whole_frames(open_report, detecting_model):
    assert "not been measured" in open_report(detecting_model).inner_text("#detector")
    image, boxes, _ = render_frame([("van", 40, 20, 30, 1.0), ("red mug", 100, 180, 100, 1.0)])
    views = [View(image, name, box=box) for name, box in zip(("van", "red mug"), boxes, strict=True)]
    page = open_report(detecting_model, test=[*views, View(image, "van", box=(220, 5, 80, 50))])
    assert page.inner_text("#detector .headline") == "67%"
    assert "The detector fails on 1 of 3 labelled objects." in page.inner_text("#verdict")
    [failure] = page.locator("#detector .failures .card").all_inner_texts()
    assert re.match("view 2.*the detector found nothing at its box", failure, re.DOTALL)


def test_mesh_model_shows_its_shape_and_no_headline_figure(open_report, tmp_path):
    get_mesh("van").export(tmp_path / "van.ply")
    model = fit_quickly(tmp_path / "van.ply", poses=viewfold.PoseRange((30, 30), step_deg=15), mesh_units="m")
    page = open_report(model)
    assert page.locator("#summary .headline").count() == 0
    assert "not been checked on real images" in page.inner_text("#verdict")
    assert page.locator("#poses td").all_inner_texts()[:3] == ["van", "yes", str(model.label_map.captures[0].size)]
