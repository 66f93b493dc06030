"""Pass or fail: whether an answer is the part that was expected, in its place and without a defect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from viewfold.core.arrays import convert_to_floats
from viewfold.core.errors import InputError
from viewfold.core.results import Answer

_DEFAULT_DEVIATION_FRACTION, _MIN_DEFAULT_DEVIATION_PX = 0.015, 1.5  # The fraction is of the part's diameter.


@dataclass(frozen=True)
class Expectation:
    """Lengths are in millimetres where answers have `position_m`, and else in pixels.

    names: an instance or a category, or several of which any will do.
    azimuth_deg: the angle and its tolerance. position: x, y and the tolerance. Both hold up to the part's symmetry.
    max_deviation: for an in-plane model. By default 1.5% of the part's diameter, and at least 1.5 pixels.
    """

    names: str | Sequence[str]
    azimuth_deg: tuple[float, float] | None = None
    position: tuple[float, float, float] | None = None
    max_deviation: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", (self.names,) if isinstance(self.names, str) else tuple(self.names))
        formats = {"azimuth_deg": (2, "an angle and"), "position": (3, "x, y and"), "max_deviation": (1, "only")}
        for name, (count, leading) in formats.items():
            if (value := getattr(self, name)) is not None:
                numbers = convert_to_floats(value).ravel()
                if len(numbers) != count or np.isnan(numbers).any() or numbers[-1] < 0 or np.isinf(numbers[:-1]).any():
                    raise InputError(f"the expected {name} is {value!r}; give {leading} a tolerance of 0 or more.")

    def check_answer(self, answer: Answer) -> Answer:
        """Return it with `passed`, and with the `failure` if it did not."""
        failures = self._list_failures(answer)
        return replace(answer, passed=not failures, failure="; ".join(failures) or None)

    def check_frame(
        self, answers: Sequence[Answer], image: str | None = None, time_s: float | None = None
    ) -> list[Answer]:
        """Check each answer. A frame without any gets one that fails, with this `image` and `time_s`."""
        empty = Answer(image, "unknown", reason="no object was located", time_s=time_s)
        return list(map(self.check_answer, answers or [empty]))

    def _list_failures(self, answer: Answer) -> list[str]:
        if answer.status not in ("known", "similar"):
            return [answer.reason or answer.error or answer.status]
        if answer.instance not in self.names and answer.category not in self.names:
            return [f"it is not {' or '.join(self.names)}"]
        if answer.is_cut_off:
            return ["it is cut off by the frame"]
        failures = self._check_azimuth(answer), self._check_position(answer), self._check_deviation(answer)
        return [failure for failure in failures if failure]

    def _check_azimuth(self, answer: Answer) -> str | None:
        if self.azimuth_deg is None or answer.symmetry == 0:
            return None
        if answer.azimuth_deg is None:
            return "it has no azimuth"
        error_deg = abs(math.remainder(answer.azimuth_deg - self.azimuth_deg[0], 360 / (answer.symmetry or 1)))
        return f"its azimuth is off by {error_deg:.2f}°" if error_deg > self.azimuth_deg[1] else None

    def _check_position(self, answer: Answer) -> str | None:
        if self.position is None:
            return None
        scale, unit = (1000, "mm") if answer.position_m else (1, "px")
        point, centroid = (
            (answer.position_m, answer.centroid_m) if answer.position_m else (answer.position_px, answer.centroid_px)
        )
        if point is None:
            return "it has no position"
        pivot = complex(*(centroid or point)[:2]) * scale
        actual, expected = complex(*point[:2]) * scale - pivot, complex(*self.position[:2]) - pivot
        order = 1 if answer.symmetry is None else answer.symmetry
        errors = [abs(actual * np.exp(2j * np.pi * step / order) - expected) for step in range(order)]
        error = min(errors, default=abs(abs(actual) - abs(expected)))
        return f"its position is off by {error:.2f} {unit}" if error > self.position[2] else None

    def _check_deviation(self, answer: Answer) -> str | None:
        if answer.deviation_px is None or not answer.contours_px:
            return None if self.max_deviation is None else "its deviation was not measured"
        deviation, unit = (
            (answer.deviation_px, "px") if answer.deviation_m is None else (1000 * answer.deviation_m, "mm")
        )
        if self.max_deviation is None:
            diameter_px = 2 * cv2.minEnclosingCircle(np.vstack(answer.contours_px).astype(np.float32))[1]
            is_excessive = answer.deviation_px > max(
                _DEFAULT_DEVIATION_FRACTION * diameter_px, _MIN_DEFAULT_DEVIATION_PX
            )
        else:
            is_excessive = deviation > self.max_deviation
        return f"it deviates by {deviation:.2f} {unit}" if is_excessive else None
