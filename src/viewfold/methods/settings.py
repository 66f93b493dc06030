"""Validation of the methods' hyperparameters."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, get_args

from viewfold.core.errors import InputError

type Ranges = Mapping[str, tuple[float, float]]


def validate_settings(settings: Any, choices: Mapping[str, Any], integers: Ranges, reals: Ranges) -> None:
    """choices: each setting's Literal. integers, reals: its minimum and maximum. None is valid if it is the default."""
    ranges = {**integers, **reals}
    for name in (*choices, *ranges):
        value = getattr(settings, name)
        if value is None and getattr(type(settings), name) is None:
            continue
        if name in choices:
            if value not in get_args(choices[name]):
                raise create_setting_error(settings, name, f"one of {', '.join(get_args(choices[name]))}")
            continue
        minimum, maximum = ranges[name]
        number_type, noun = (Integral, "whole number") if name in integers else (Real, "number")
        is_number = isinstance(value, number_type) and not isinstance(value, bool)
        if not (is_number and minimum <= value <= maximum):
            raise create_setting_error(settings, name, f"a {noun} from {minimum:,} to {maximum:,}")
        if name in integers:
            object.__setattr__(settings, name, int(value))


def create_setting_error(settings: object, name: str, expected: str) -> InputError:
    method = type(settings).__name__.removesuffix("Settings").lower()
    return InputError(f"{method} settings: {name} is {getattr(settings, name)!r:.80}; expected {expected}.")
