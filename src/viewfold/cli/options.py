"""Parameters that several commands share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import viewfold
from viewfold.cli.answer_output import AnswerPrinter
from viewfold.core.errors import InputError, quote_text
from viewfold.core.views import View
from viewfold.io.bit_depth import validate_bit_depth
from viewfold.pipeline.queries import fill_intrinsics
from viewfold.sources.meshes import MeshUnits, PoseRange

ModelPath = Annotated[Path, Parameter(help="A model file that fit wrote.")]
Json = Annotated[bool, Parameter(help="Print JSON, one object per line.")]
Output = Annotated[Path, Parameter(alias="-o")]
OptionalOutput = Annotated[Path | None, Parameter(alias="-o")]
EditOutput = Annotated[Path | None, Parameter(alias="-o", help="Write here, and leave the model file unchanged.")]
Device = Annotated[str | None, Parameter(help="Where DINOv2 runs and many objects are searched: cpu, cuda or mps.")]
MovedFeatures = Annotated[str | None, Parameter(help="dinov2:DIRECTORY, if the model's weights have moved.")]
Cluster = Annotated[str | None, Parameter(help="The address of a Dask scheduler, whose workers process the images.")]


@Parameter(name="*")
@dataclass(frozen=True)
class CameraOptions:
    intrinsics: tuple[float, float, float, float] | None = None
    """FX FY CX CY in pixels, for images that give none. Poses are then for the real camera's axes."""
    camera: Path | None = None
    """A ROS or OpenCV calibration file, in place of --intrinsics. It adds the lens distortion."""
    bit_depth: int | None = None
    """How many bits of 16-bit images the camera uses, such as 12. By default it is measured for each directory."""

    def fill_views(self, views: Iterable[View]) -> Iterator[View]:
        """Give these options to the views. Their own intrinsics take precedence."""
        if self.bit_depth is not None:
            bit_depth = validate_bit_depth(self.bit_depth)
            views = (replace(view, bit_depth=bit_depth) for view in views)
        return fill_intrinsics(views, self.load_camera())

    def load_camera(self) -> viewfold.Camera | None:
        if self.camera and self.intrinsics:
            raise InputError("--camera and --intrinsics both describe the camera; omit one.")
        if self.camera:
            return viewfold.read_camera(self.camera)
        return viewfold.Camera(*self.intrinsics) if self.intrinsics else None


@Parameter(name="*", group="Answers")
@dataclass(frozen=True)
class PredictOptions:
    json: Json = False
    csv: bool = False
    """Print CSV, one row per answer."""
    closed_set: bool = False
    """Assume that every object is of a trained category, and always give the best guess."""
    caution: float = 0.5
    """How probable a trained object must be for a name to be given. Higher misses more objects, and misnames fewer."""
    features: MovedFeatures = None
    device: Device = None

    def create_printer(self) -> AnswerPrinter:
        if self.json and self.csv:
            raise InputError("--json and --csv both print to standard output; choose one.")
        return AnswerPrinter(self.json, self.csv)

    def load_model(self, path: Path) -> viewfold.Model:
        return viewfold.load(path, features=self.features, device=self.device)

    def to_keywords(self) -> dict[str, Any]:
        return {"closed_set": self.closed_set, "caution": self.caution}


@Parameter(name="*", group="Pass or fail")
@dataclass(frozen=True)
class ExpectOptions:
    expect: list[str] | None = None
    """Exit with status 3 unless every answer is this instance or category, whole and without a defect. Repeatable."""
    expect_angle: Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True)] = None
    """AZIMUTH TOLERANCE in degrees, up to symmetry."""
    expect_position: Annotated[tuple[float, float, float] | None, Parameter(allow_leading_hyphen=True)] = None
    """X Y TOLERANCE in millimetres, or in pixels without a work plane."""
    max_deviation: float | None = None
    """For an in-plane model, in the same unit; by default 1.5% of the part's diameter. inf turns the check off."""

    def create_expectation(self, model: viewfold.Model) -> viewfold.Expectation | None:
        if not self.expect:
            if self.expect_angle or self.expect_position or self.max_deviation is not None:
                raise InputError("a tolerance needs the expected part; give --expect NAME.")
            return None
        for name in self.expect:
            if name not in model.label_map.instances and not model.label_map.has_category(name):
                raise InputError(f"--expect {quote_text(name)} is not in the model; `viewfold info` lists what is.")
        if self.max_deviation is not None and not model.flat_parts:
            raise InputError("--max-deviation needs a model of flat parts; fit it with --in-plane.")
        return viewfold.Expectation(self.expect, self.expect_angle, self.expect_position, self.max_deviation)


@Parameter(name="*", group="Turntables and meshes")
@dataclass(frozen=True)
class DataOptions:
    turntable: bool = False
    """Estimate the angles from the images, which show at least one revolution in order. A video implies it."""
    turns: list[str] | None = None
    """The revolutions in a capture, if they cannot be estimated: `1.3`, or `INSTANCE[@CAPTURE]=1.3`. Repeatable."""
    elevation: tuple[float, float] | None = None
    """The minimum and maximum elevation at which meshes are rendered; by default 0 70."""
    roll: tuple[float, float] | None = None
    """The minimum and maximum roll at which meshes are rendered; by default 0 0."""
    step: float | None = None
    """Degrees between the renders of a mesh."""
    up: Annotated[Literal["x", "y", "z", "-x", "-y", "-z"] | None, Parameter(allow_leading_hyphen=True)] = None
    """The mesh's up axis; by default y for glTF, and z otherwise."""
    resting_poses: bool = False
    """Render each mesh in every stable pose on a table, for parts that may lie on any face."""
    mesh_units: MeshUnits | None = None
    """The meshes' unit of length, which poses in metres need. glTF, 3MF, STEP and BOP state theirs."""

    def to_keywords(self) -> dict[str, Any]:
        """Return keyword arguments for `fit` and `add`."""
        fields = {"elevation_deg": self.elevation, "roll_deg": self.roll, "step_deg": self.step, "up": self.up}
        overrides: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
        overrides |= {"resting": True} if self.resting_poses else {}
        turns = dict(map(_parse_turns, self.turns)) if self.turns else None
        poses = PoseRange(**overrides) if overrides else None
        return {"turntable": self.turntable, "turns": turns, "poses": poses, "mesh_units": self.mesh_units}


def _parse_turns(option: str) -> tuple[str, float]:
    name, _, revolutions = option.rpartition("=")
    try:
        return name, float(revolutions)
    except ValueError as error:
        raise InputError(f"--turns is {option!r}; expected a number such as 1.3, or NAME=1.3.") from error
