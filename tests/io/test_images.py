import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from tests.support.synthetic import render_image
from viewfold import InputError, View, read_views
from viewfold.core.views import EncodedFile
from viewfold.io.frames import read_frame
from viewfold.io.image_files import MAX_PIXELS, decode_image
from viewfold.io.images import read_image, read_mask, write_image
from viewfold.pipeline.queries import convert_to_views, iterate_views
from viewfold.pipeline.tracking import iterate_frames

RGB = np.random.default_rng(0).integers(0, 256, (13, 18, 3), dtype=np.uint8)
GREY = RGB[..., 0]
DISC = np.hypot(*np.ogrid[-20:21, -25:26]) < 14
WHITE_DISC = DISC * np.uint8(255)


def save_image(directory, image, name="image.png", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(directory / name, **options)
    return directory / name


def create_palette_image(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


def assert_reads_as(image, expected):
    pixels, alpha = read_image(image)
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert alpha is None
    np.testing.assert_array_equal(pixels, np.dstack([expected] * 3) if expected.ndim == 2 else expected, strict=True)


def test_rgb_array_is_not_copied():
    assert read_image(RGB)[0] is RGB


@pytest.mark.parametrize("pixels", [RGB, GREY, RGB[:1, :1]], ids=["rgb", "grey", "one pixel"])
@pytest.mark.parametrize(
    "variant",
    [
        np.asfortranarray,
        np.atleast_3d,
        Image.fromarray,
        lambda pixels: Image.fromarray(pixels).convert("RGBA"),
        lambda pixels: pixels / 255,
        lambda pixels: (pixels / 255).astype(np.float16),
        lambda pixels: pixels * np.uint16(257),
        lambda pixels: (pixels * np.uint16(256)).astype(">u2"),
    ],
)
def test_every_image_representation_gives_the_same_pixels(variant, pixels):
    assert_reads_as(variant(pixels), pixels)


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tif", "é ü.ppm"])
def test_written_image_round_trips(tmp_path, name):
    write_image(tmp_path / name, RGB)
    assert_reads_as(str(tmp_path / name), RGB)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
def test_high_bit_depth_grey_is_scaled_to_8_bits(tmp_path, bit_depth, name):
    assert_reads_as(save_image(tmp_path, np.rint(GREY / 255 * (2**bit_depth - 1)).astype(np.uint16), name), GREY)


def test_float64_tiff_is_decoded_without_changing_pillow(tmp_path):
    path = tmp_path / "depth.tif"
    cv2.imwrite(str(path), GREY / 100)
    table = dict(TiffImagePlugin.OPEN_INFO)
    with ThreadPoolExecutor(4) as pool:
        for values, *_ in pool.map(decode_image, [path] * 40, ["depth"] * 40):
            np.testing.assert_array_equal(values, (GREY / 100).astype(np.float32), strict=True)
    assert table == TiffImagePlugin.OPEN_INFO
    with pytest.raises(UnidentifiedImageError):  # If Pillow gains support, `open_image` can go.
        Image.open(path)


def test_palette_and_cmyk_files_give_their_colours(tmp_path):
    colours = RGB.reshape(-1, 3)
    assert_reads_as(save_image(tmp_path, create_palette_image(GREY % 200, colours.tobytes())), colours[GREY % 200])
    assert_reads_as(save_image(tmp_path, Image.fromarray(RGB).convert("CMYK"), "a.tif"), RGB)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (6, 1), (3, 2), (8, 3)])
def test_exif_orientation_is_applied(tmp_path, orientation, quarter_turns, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(tmp_path, np.rot90(RGB, quarter_turns), name, exif=exif)
    assert_reads_as(path, RGB)
    with Image.open(path) as opened:
        assert_reads_as(opened, RGB)
    path = save_image(tmp_path, np.rot90(WHITE_DISC[9:], quarter_turns), name, exif=exif)
    np.testing.assert_array_equal(read_mask(path), DISC[9:])


def test_transparency_is_composited_on_black(tmp_path):
    rgba = np.dstack([RGB, GREY[::-1]])
    on_black = Image.alpha_composite(Image.new("RGBA", (18, 13), "black"), Image.fromarray(rgba))
    for image in (rgba, rgba / 255, save_image(tmp_path, rgba)):
        pixels, alpha = read_image(image)
        np.testing.assert_array_equal(pixels, np.asarray(on_black)[..., :3])
        np.testing.assert_array_equal(alpha, GREY[::-1], strict=True)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (RGB.transpose(2, 0, 1), "channels first"),
        (RGB[None], "shape"),
        (RGB[..., :2], "shape"),
        (RGB[:0], "no pixels"),
        (RGB.astype(float), r"0\.\.1"),
        (RGB / 255 - 0.5, r"0\.\.1"),
        (RGB.astype(np.int64), "int64"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.full((4, 4), "a"), "numbers"),
        (RGB.tolist(), "list"),
        (None, "NoneType"),
    ],
)
def test_invalid_array_is_rejected(image, cause):
    with pytest.raises(InputError, match=cause):
        read_image(image)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.webp", "a.gif"])
def test_truncated_file_is_rejected_by_name(tmp_path, name):
    path = save_image(tmp_path, RGB, name)
    content = path.read_bytes()
    for length in range(0, len(content) - 40, 37):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=name):
            read_image(path)


def test_invalid_path_is_rejected_by_name(tmp_path):
    for path in (tmp_path / "missing.png", tmp_path):
        with pytest.raises(InputError, match=f"{path.name}: cannot read"):
            read_image(path)
    for path in (tmp_path / "missing" / "a.png", tmp_path / "a.text"):
        with pytest.raises(InputError, match=f"{path.name}: (cannot write|its directory)"):
            write_image(path, RGB)


@pytest.mark.parametrize("height", [MAX_PIXELS // 10_000 + 1, 10_000, 100_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, height):
    (tmp_path / "huge.pgm").write_text(f"P5 10000 {height} 255 ")
    with pytest.raises(InputError, match="megapixels"):
        read_image(tmp_path / "huge.pgm")


@pytest.mark.parametrize("variant", [DISC, DISC * 1, DISC * 0.8 + 0.1, DISC * 255.0, DISC[..., None] * (0, 255, 0)])
def test_every_mask_array_gives_the_same_mask(variant):
    np.testing.assert_array_equal(read_mask(variant), DISC, strict=True)


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        (DISC, "bits.png"),
        (DISC.astype(np.uint8), "ones.png"),
        (DISC * (np.arange(51, dtype=np.uint8) % 5 + 1), "labels.png"),
        (DISC * np.uint16(65535), "deep.png"),
        (WHITE_DISC, "noisy.jpg"),
        (create_palette_image(DISC, [0, 0, 0, 128, 0, 0]), "palette.png"),
        (create_palette_image(~DISC, [255, 255, 255, 0, 0, 0]), "white-first.png"),
        (create_palette_image(DISC, [0] * 6), "colourless.png"),
        (np.dstack([~WHITE_DISC] * 3 + [WHITE_DISC]), "alpha.png"),
        (Image.fromarray(WHITE_DISC).convert("RGBA"), "opaque.png"),
    ],
)
def test_every_mask_file_gives_the_same_mask(tmp_path, variant, name):
    np.testing.assert_array_equal(read_mask(save_image(tmp_path, variant, name)), DISC, strict=True)


def test_twelve_megapixels_are_read(tmp_path):
    assert read_image(save_image(tmp_path, Image.new("RGB", (4000, 3000), "white"), "a.JPG"))[0].shape == (
        3000,
        4000,
        3,
    )


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.gif"])
@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(edits=st.lists(st.tuples(st.integers(0, 300), st.binary(max_size=3))))
def test_corrupt_file_gives_pixels_or_one_line_error(tmp_path_factory, name, edits):
    path = save_image(tmp_path_factory.getbasetemp(), RGB, name)
    content = bytearray(path.read_bytes())
    for position, replacement in edits:
        content[position : position + 1] = replacement
    path.write_bytes(content)
    try:
        assert read_image(path)[0].shape == (*read_mask(path).shape, 3)
    except InputError as error:
        assert name in str(error) and "\n" not in str(error)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
def test_deep_colour_in_a_16_bit_file_equals_the_8_bit_image(tmp_path, suffix, bit_count):
    image, path = render_image("van", 30), tmp_path / f"deep{suffix}"
    cv2.imwrite(str(path), image[..., ::-1].astype(np.uint16) << bit_count - 8)
    with Image.open(path) as opened:
        for source in (path, EncodedFile(path.read_bytes(), "upload"), opened, opened):
            np.testing.assert_array_equal(read_image(source)[0], image)


def test_mask_may_be_a_colour_on_white():
    is_object = np.pad(np.ones((4, 4), bool), 2)
    np.testing.assert_array_equal(read_mask(np.where(is_object[..., None], (128, 0, 0), 255)), is_object)


def test_hot_pixels_and_a_stuck_column_do_not_set_the_bit_depth():
    image = render_image("van", 30)
    deep = image.astype(np.uint16) << 4
    deep[0, 0] = deep[:, 9] = 65535
    np.testing.assert_array_equal(read_image(deep)[0][1:, 10:], image[1:, 10:])


def test_dark_frame_keeps_the_bit_depth_of_its_source(tmp_path):
    bright, dark = WHITE_DISC, WHITE_DISC // 20
    frames = [each.astype(np.uint16) << 4 for each in (bright, dark)]
    paths = [save_image(tmp_path, frame, f"{index}.png") for index, frame in enumerate(frames[::-1])]
    (tmp_path / "stated.csv").write_text("image,bit_depth\n0.png,12\n")
    views = [read_views(tmp_path)[0], convert_to_views(paths)[0], list(iterate_frames(iter(frames)))[1]]
    for view in (*views, *read_views(tmp_path / "stated.csv")):
        np.testing.assert_array_equal(read_frame(view).colour[..., 0], dark)
    with pytest.raises(InputError, match="over 10 bits"):
        read_frame(View(frames[0], bit_depth=10))


def test_pgm_maximum_scales_colour_and_not_depth(tmp_path):
    values = WHITE_DISC.astype(np.uint16) * 2
    (path := tmp_path / "a.pgm").write_bytes(b"P5 51 41 4095 " + values.astype(">u2").tobytes())
    frame = read_frame(View(path, depth=path))
    np.testing.assert_array_equal(frame.colour[..., 0], values // 16)
    np.testing.assert_allclose(frame.depth_m, values / 1000, rtol=1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_colour_is_rotated_once(tmp_path, name):
    import tifffile

    stored = np.rot90(RGB).astype(np.uint16) << 4
    if name == "a.tif":
        tifffile.imwrite(tmp_path / name, stored, extratags=[(0x0112, "H", 1, 6)])
    else:
        exif = Image.Exif()
        exif[0x0112] = 6
        metadata = [np.frombuffer(exif.tobytes()[6:], np.uint8)]
        cv2.imwriteWithMetadata(str(tmp_path / name), stored[..., ::-1], [cv2.IMAGE_METADATA_EXIF], metadata)
    assert_reads_as(tmp_path / name, RGB)


def test_spare_byte_is_no_transparency():
    assert_reads_as(np.dstack([RGB, 0 * GREY]), RGB)


def test_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path):
    tags = struct.pack("<HHIHH", 0x112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x11B, 2, 3, b"96")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert_reads_as(save_image(tmp_path, np.rot90(RGB), exif=exif), RGB)


@pytest.mark.parametrize(
    "collect",
    [convert_to_views, lambda views: list(iterate_views(views)), lambda views: list(iterate_frames(views)), read_views],
)
def test_reused_buffers_are_copied(collect):
    def generate_views():
        image, depth, box = np.empty_like(RGB), np.empty(GREY.shape), np.empty(4)
        for value in range(1, 4):
            image[:] = depth[:] = box[:] = value
            yield View(image, depth=depth, box=box)

    views = collect(generate_views())
    assert [(each.image.max(), each.depth.max(), each.box[0]) for each in views] == [(1, 1, 1), (2, 2, 2), (3, 3, 3)]
