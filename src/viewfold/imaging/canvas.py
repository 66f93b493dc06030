"""Anti-aliased lines, polygons, discs and text, drawn with Pillow."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from viewfold.core.arrays import Pixels

_SUPERSAMPLING = 3  # Pillow's shapes are not anti-aliased.
# Pillow's default font has little beyond ASCII. These come with Linux, macOS or Windows.
_FALLBACK_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "arial.ttf", "msyh.ttc")


class Canvas:
    """Coordinates and lengths are multiples of `unit_px`."""

    def __init__(self, image: Image.Image, unit_px: float) -> None:
        self._scale = unit_px * _SUPERSAMPLING
        size = image.width * _SUPERSAMPLING, image.height * _SUPERSAMPLING
        self._image = image.resize(size, Image.Resampling.NEAREST)
        self._draw = ImageDraw.Draw(self._image, "RGBA")

    def draw_line(self, points: ArrayLike, colour: str, width: float) -> None:
        self._draw.line(self._scale_points(points), colour, round(width * self._scale), joint="curve")

    def draw_polygon(self, points: ArrayLike, colour: str) -> None:
        self._draw.polygon(self._scale_points(points), colour)

    def draw_disc(self, centre: ArrayLike, radius: float, colour: str) -> None:
        self._draw.circle(self._scale_points(centre), radius * self._scale, colour)

    def draw_text(self, xy: ArrayLike, text: str, size: int, colour: str, width: float, anchor: str = "lm") -> float:
        """Draw one line, shrunk and then truncated to fit `width`. Return the width used."""
        text, font = _select_font(" ".join(text.split())[:200], round(size * self._scale))
        if font.getlength(text) > width * self._scale:
            text, font = _select_font(text, round(max(0.7 * size, 11) * self._scale))
        while len(text) > 1 and font.getlength(text) > width * self._scale:
            text = text[:-2] + "…"
        x, y = self._scale_points(xy)
        self._draw.text((x, y), text, colour, font, anchor)
        return font.getlength(text) / self._scale

    def measure_text(self, text: str, size: float) -> float:
        text, font = _select_font(text[:200], round(size * self._scale))
        return font.getlength(text) / self._scale

    def to_pixels(self) -> Pixels:
        return np.array(self._image.reduce(_SUPERSAMPLING))

    def _scale_points(self, points: ArrayLike) -> list[float]:
        return (np.ravel(points) * self._scale).tolist()


def _select_font(text: str, size: int) -> tuple[str, Any]:
    """Return `text` and a font that has all its glyphs. If none has, escape it, so that names stay distinct."""
    for name in (None, *_FALLBACK_FONTS):
        with suppress(OSError):
            font = _load_font(name, size)
            missing_glyph = bytes(font.getmask("\uffff"))
            if all(letter.isascii() or bytes(font.getmask(letter)) != missing_glyph for letter in set(text)):
                return text, font
    return text.encode("ascii", "backslashreplace").decode(), _load_font(None, size)


@lru_cache(maxsize=32)
def _load_font(name: str | None, size: int) -> Any:
    return ImageFont.load_default(size) if name is None else ImageFont.truetype(name, size)
