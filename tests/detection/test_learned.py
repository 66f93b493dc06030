"""The parts of the learned detector, each against an oracle or a law."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.detection import create_random_backbone, render_frame
from tests.support.synthetic import render_object
from viewfold.core.geometry import compute_iou
from viewfold.detection.learned import boxes, voting
from viewfold.detection.learned.composites import Compositor, LabelledImage
from viewfold.detection.learned.cutouts import Cutout, Cutouts, encode_cutout
from viewfold.detection.learned.masks import remove_specks, segment_box
from viewfold.detection.learned.perceptron import Perceptron, Samples, Schedule, fit_perceptron
from viewfold.detection.learned.voting import VoteMap, VotePyramid

BOXES = st.tuples(*[st.floats(-50, 200)] * 2, *[st.floats(5, 150)] * 2)


@settings(derandomize=True)
@given(BOXES, BOXES)
def test_box_arrays_agree_with_single_boxes(first, second):
    corners = np.array([boxes.convert_to_corners(box) for box in (first, second)])
    assert boxes.compute_ious(corners, corners)[0, 1] == pytest.approx(compute_iou(first, second), abs=1e-9)
    np.testing.assert_allclose(boxes.apply_offsets(corners[0], boxes.compute_offsets(*corners)), corners[1], atol=1e-9)


@settings(derandomize=True)
@given(BOXES, st.floats(0.1, 0.9), st.floats(0.1, 0.9))
def test_decoding_inverts_encoding_of_sides(box, x_fraction, y_fraction):
    corners = boxes.convert_to_corners(box)
    centre = corners[:2] + boxes.compute_sizes(corners) * (x_fraction, y_fraction)
    np.testing.assert_allclose(voting.decode_sides(voting.encode_sides(corners, centre), centre), corners, atol=1e-4)


@pytest.mark.parametrize("side", [4, 16, 64])
def test_window_samples_a_ramp_at_its_pixel_centres(side):
    ramp = np.tile(np.arange(100, dtype=np.float32) + 0.5, (100, 1))
    expected = 20.25 + (np.arange(side) + 0.5) * 40 / side
    np.testing.assert_allclose(
        boxes.sample_window(ramp, np.array([20.25, 5, 60.25, 45]), (side, side))[0], expected, atol=0.04
    )


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    head = Perceptron((rng.normal(size=(5, 6)), rng.normal(size=(6, 7))), (rng.normal(size=6), rng.normal(size=7)), 4)
    samples = Samples(rng.normal(size=(20, 5)), rng.integers(3, size=20), rng.normal(size=(20, 4)))

    def compute_loss():
        sides, logits = head(samples.inputs)
        errors = np.abs(sides - samples.sides)
        huber = np.where(errors < 0.1, errors**2 / 0.2, errors - 0.05).sum(axis=1) * (samples.classes > 0)
        return np.mean(2 * huber + np.logaddexp.reduce(logits, axis=1) - logits[np.arange(20), samples.classes])

    for parameters, gradients in zip((*head.weights, *head.biases), head.compute_gradients(samples), strict=True):
        for index in np.ndindex(parameters.shape):
            before = compute_loss()
            parameters[index] += 1e-7
            assert (compute_loss() - before) / 1e-7 == pytest.approx(gradients[index], abs=1e-3)


def test_perceptron_learns_xor_and_a_regression_from_unscaled_inputs():
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 2)).astype(np.float32)
    classes = (points.prod(axis=1) > 0).astype(int)
    inputs = 1000 + 300 * points
    head = fit_perceptron(Samples(inputs, classes, np.tile(points, 2)), 2, Schedule((32,), 30, 64, 1e-2))
    sides, logits = head(inputs)
    assert np.mean(logits.argmax(axis=1) == classes) > 0.95
    assert np.abs(sides - np.tile(points, 2))[classes > 0].mean() < 0.03


def test_torch_device_trains_the_same_perceptron():
    pytest.importorskip("torch")
    inputs = np.random.default_rng(0).integers(-999, 999, (512, 6), np.int16)
    samples = Samples(inputs, (inputs[:, 0] > 0).astype(int), inputs[:, :4] / np.float32(999))
    heads = [fit_perceptron(samples, 2, Schedule((16,), 3, 64, 1e-2, 0.1), device=each) for each in (None, "cpu:0")]
    np.testing.assert_allclose(*(np.hstack(head(inputs.astype(np.float32))) for head in heads), atol=1e-3)


def create_ideal_votes(objects, shrinkage=0.0):
    """Return the map of a head that makes no error but to predict boxes too small. objects: classes and corners."""
    centres = voting.create_cell_centres(30, 40)
    corners = np.concatenate([centres - 10, centres + 10], axis=-1)
    classes = np.zeros(centres.shape[:2], int)
    for label, box in objects:
        is_inside = ((centres > box[:2]) & (centres < box[2:])).all(axis=-1)
        corners[is_inside] = boxes.expand_boxes(np.array(box), -shrinkage)
        classes[is_inside] = label
    return VotePyramid([VoteMap(corners, np.eye(3, dtype=np.float32)[classes])])


def test_votes_separate_overlapping_copies_and_give_hidden_parts():
    objects = [(1, (40, 40, 120, 120)), (1, (80, 40, 160, 120)), (2, (200, 100, 232, 220))]
    corners, votes = create_ideal_votes(objects).propose_boxes()
    order = corners[:, 0].argsort()
    assert votes.argmax(axis=1)[order].tolist() == [1, 1, 2]
    assert np.diag(boxes.compute_ious(corners[order], np.array([box for _, box in objects]))).min() > 0.65


def test_proposal_encloses_its_cells():
    [corners], _ = create_ideal_votes([(1, (40, 40, 160, 120))], shrinkage=0.15).propose_boxes()
    np.testing.assert_allclose(corners, (44, 44, 156, 116))


def test_tiles_give_the_votes_of_the_whole_image(detecting_model, monkeypatch):
    image, _, _ = render_frame([("van", 30, 110, 60, 1)])
    arguments = create_random_backbone(), detecting_model.finder.detector.cell_head, image
    whole = VotePyramid.from_image(*arguments).levels[0]
    monkeypatch.setattr(voting, "_TILE_PX", 160)
    tiled = VotePyramid.from_image(*arguments).levels[0]
    np.testing.assert_allclose(tiled.probabilities, whole.probabilities, atol=0.03)
    np.testing.assert_allclose(tiled.corners, whole.corners, atol=4)


def create_cutouts():
    rendering = render_object("red mug", 0)
    rgba = np.dstack([rendering.colour, rendering.mask * np.uint8(255)])
    return Cutouts.from_rows([Cutout(0, encode_cutout(rgba))])


@pytest.mark.parametrize("has_frame", [False, True])
def test_composite_regions_lie_in_their_boxes_and_depend_only_on_the_seed(has_frame):
    image, [box], [mask] = render_frame([("van", 30, 110, 60, 1)])
    frame = LabelledImage.from_background(image).add_region(1, boxes.convert_to_corners(box), mask.sum())
    frame.regions[mask] = 1
    compositor = Compositor(create_cutouts(), np.zeros(1, int), [frame] * has_frame)
    for seed in range(12):
        composite = compositor.compose(np.random.default_rng(seed))
        np.testing.assert_array_equal(composite.image, compositor.compose(np.random.default_rng(seed)).image)
        assert composite.compute_visible_fractions()[1:].max() < 1.05
        for region in np.unique(composite.regions)[1:]:
            visible = boxes.convert_to_corners(cv2.boundingRect((composite.regions == region).view(np.uint8)))
            assert ((visible - composite.corners[region]) * (1, 1, -1, -1) > -4).all()


def test_cutout_holds_nothing_of_its_surroundings():
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 256, (2, 40, 40, 4), np.uint8)
    first[..., 3] = second[..., 3] = 0
    first[10:30, 10:30] = second[10:30, 10:30] = 200, 30, 30, 255
    np.testing.assert_array_equal(encode_cutout(first), encode_cutout(second))


def test_box_alone_gives_the_object_mask():
    image, [(left, top, width, height)], [mask] = render_frame([("red mug", 90, 110, 60, 1)])
    estimate = segment_box(image, boxes.convert_to_corners((left, top, width, height))) > 127
    expected = mask[top : top + height, left : left + width]
    assert (estimate & expected).sum() / (estimate | expected).sum() > 0.8


def test_specks_are_removed_and_fragments_rejected():
    mask = np.zeros((40, 40), np.uint8)
    mask[5:20, 5:20] = 255
    np.testing.assert_array_equal(remove_specks(mask | np.pad([[255]], (39, 0)).astype(np.uint8)), mask)
    assert remove_specks(mask | mask[::-1, ::-1] * (np.arange(40) > 22)) is None
