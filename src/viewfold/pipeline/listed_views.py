"""What a model remembers of the few training views that it lists by name: suspect labels, and the worst results."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from viewfold.core.poses import ANGLE_NAMES
from viewfold.core.results import Answer
from viewfold.core.views import View

type ListingKind = Literal["suspect", "misnamed", "pose error"]


@dataclass(frozen=True)
class ViewSource:
    """Where the user finds a view. It holds no absolute path."""

    index: int | None  # In the order of the input, from 0.
    file: str | None = None  # Relative to the data's root. None for an image in memory, a render or a descriptor.
    manifest: str | None = None
    row: int | None = None
    time_s: float | None = None

    def __str__(self) -> str:
        name = self.file or ("A view without a file" if self.index is None else f"view {self.index}")
        time = "" if self.time_s is None else f" at {round(self.time_s, 3):.15g} s"
        return name + time + (f" ({self.manifest}, row {self.row})" if self.manifest else "")


@dataclass(frozen=True)
class Label:
    """The label fields of a `View`."""

    instance: str
    capture: str | None = None
    azimuth_deg: float | None = None
    elevation_deg: float | None = None
    roll_deg: float | None = None
    quaternion_wxyz: tuple[float, ...] | None = None

    @classmethod
    def from_fields(cls, labels: View | Answer) -> Self:
        angles = (None if (angle := getattr(labels, name)) is None else float(angle) for name in ANGLE_NAMES)
        fields: dict[str, Any] = dict(zip(ANGLE_NAMES, angles, strict=True))
        if labels.quaternion_wxyz is not None:
            fields["quaternion_wxyz"] = tuple(map(float, labels.quaternion_wxyz))
        return cls(str(labels.instance), str(labels.capture) if labels.capture else None, **fields)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def __str__(self) -> str:
        phrases = [self.instance + ("" if self.capture in (None, self.instance) else f"@{self.capture}")]
        for name in ANGLE_NAMES:
            if (angle := getattr(self, name)) is not None:
                phrases.append(f"{name.removesuffix('_deg')} {angle:zg}°")
        if self.quaternion_wxyz:
            phrases.append("quaternion " + " ".join(f"{value:zg}" for value in self.quaternion_wxyz))
        return ", ".join(phrases)


@dataclass(frozen=True)
class ListedView:
    kind: ListingKind
    view: int  # The index among its capture's views.
    source: ViewSource
    label: Label  # As the user wrote it.
    answer: Label  # The label that fits, in the same form. A later `set_zero` changes neither.
    answer_pose: tuple[float, ...]  # From the method's zero of azimuth.
    score: float  # As `methods.validation.Flag` defines it.
