"""The limits on requests, and the loopback test. This module must import without the `serve` extra."""

import ipaddress
import math
from dataclasses import dataclass

from viewfold.core.errors import InputError
from viewfold.io.image_files import MAX_PIXELS

_MAX_MEGAPIXELS = MAX_PIXELS / 1e6


@dataclass(frozen=True)
class Limits:
    megabytes: float = 32  # Of a request body.
    megapixels: float = 25  # Of each image in it.
    timeout_s: float = 30  # Between two parts of a request body.

    def __post_init__(self) -> None:
        if not 0 < self.megabytes < math.inf:
            raise InputError(f"the limit is {self.megabytes:g} megabytes; expected a number above 0.")
        if not 0 < self.megapixels <= _MAX_MEGAPIXELS:
            expected = f"a number above 0 and at most {_MAX_MEGAPIXELS:g}"
            raise InputError(f"the limit is {self.megapixels:g} megapixels; expected {expected}.")
        if not self.timeout_s > 0:
            raise InputError(f"timeout_s is {self.timeout_s:g}; expected a number of seconds above 0.")

    @property
    def body_size_error(self) -> str:
        return f"the request is over the limit of {self.megabytes:g} megabytes; send a smaller image."


def is_loopback(host: str) -> bool:
    """Host names are not resolved, since a DNS record can change after the check."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
