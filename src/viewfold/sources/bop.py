"""Read a data set in the BOP benchmark's layout: meshes for training, and annotated photos for evaluation."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.core.views import Box, Intrinsics, View
from viewfold.io.files import read_file, translate_read_errors
from viewfold.io.images import IMAGE_SUFFIXES
from viewfold.sources.dataset_files import create_view, find_file
from viewfold.sources.meshes import PoseRange, create_mesh_views, set_mesh_units

# For upright objects and a hand-held camera. Objects in a bin need every elevation and roll.
BOP_POSES = PoseRange(elevation_deg=(0, 90), roll_deg=(-45, 45))


_MODEL_DIRECTORIES = ("models", "models_cad", "models_reconst", "models_eval")  # T-LESS has only the last three.
_MAX_JSON_BYTES = 2**28
_MIN_TARGET_FRACTION = 0.1  # Visible, where the data set lists no targets.
_ROUND_STEP_COUNT = 315  # As BOP's toolkit divides a continuous symmetry.


class BopObject(NamedTuple):
    number: int
    pose: Floats  # 3x4 camera_from_object, in millimetres.
    box: Box
    visible_fraction: float


class BopFrame(NamedTuple):
    scene_id: int
    image_id: int
    view: View  # Its image is None if the file is missing.
    objects: list[BopObject]
    target_counts: dict[int, int]  # How many copies of each object are to be found.

    def get_target_poses(self, number: int) -> list[Floats]:
        """Return the poses of the most visible copies."""
        copies = sorted(
            (each for each in self.objects if each.number == number), key=lambda each: -each.visible_fraction
        )
        return [each.pose for each in copies[: self.target_counts[number]]]


def format_bop_name(number: int) -> str:
    return f"obj_{number:06d}"


def is_bop(root: str | os.PathLike[str]) -> bool:
    return (find_bop_models(root) / "models_info.json").is_file()


def find_bop_models(root: str | os.PathLike[str]) -> Path:
    paths = [Path(root, name) for name in _MODEL_DIRECTORIES]
    return next((path for path in paths if (path / "models_info.json").is_file()), paths[0])


def is_bop_scene(directory: Path) -> bool:
    return (directory / "scene_camera.json").is_file()


def read_bop_scene(directory: Path) -> list[View]:
    """Return the frames of one scene, with their depth and intrinsics and no labels."""
    views = [view for view in _read_scene_views(directory).values() if view.image or view.depth]
    if not views:
        raise InputError(f"{directory}: has no images in rgb/, gray/ or depth/; extract the whole split.")
    return [replace(view, given_as=str(view.image or view.depth), origin=None) for view in views]


def bop_mesh_views(root: str | os.PathLike[str], poses: PoseRange | None = None) -> list[View]:
    """Return renders of each `root`/models/obj_*.ply, with the file's stem as the instance."""
    paths = sorted(find_bop_models(root).glob("obj_*.ply"))
    if not paths:
        raise InputError(f"{root}: has no models/obj_*.ply; extract the data set's models into it.")
    views = [view for path in paths for view in create_mesh_views(path, poses=poses or BOP_POSES)]
    return set_mesh_units(views, "mm")


def bop_photo_views(
    root: str | os.PathLike[str],
    split: str = "test",
    *,
    visible_over: float = 0.7,
    instances: Collection[str] | None = None,
) -> list[View]:
    """Return a view for each object in the split's photos whose visible fraction exceeds `visible_over`.

    instances: the objects to keep, by the stem of their mesh (obj_000001); by default all.
    """
    if not 0 <= visible_over < 1:
        raise InputError(f"visible_over is {visible_over}; expected a fraction from 0 to below 1.")
    frames = [frame for scene in _list_scenes(root, split) for frame in _read_scene(scene)]
    views = [view for frame in frames for view in _create_object_views(frame, visible_over)]
    views = [view for view in views if instances is None or view.instance in instances]
    if not views:
        raise InputError(
            f"{Path(root, split)}: has no such object over {visible_over:.0%} visible; lower visible_over."
        )
    return views


def read_bop_frames(root: str | os.PathLike[str], split: str = "test") -> list[BopFrame]:
    """Return the split's frames that have targets: those of test_targets_bop19.json, or else every visible object."""
    frames = [frame for scene in _list_scenes(root, split) for frame in _read_scene(scene)]
    path = Path(root, "test_targets_bop19.json")
    if split.startswith("test") and path.is_file():
        counts: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        targets = _read_json(path, list)
        with _translate_label_errors(f"{path}: it"):
            for target in targets:
                counts[target["scene_id"], target["im_id"]][int(target["obj_id"])] = max(int(target["inst_count"]), 1)
        frames = [frame._replace(target_counts=counts[frame.scene_id, frame.image_id]) for frame in frames]
    return [_require_photo(frame) for frame in frames if frame.target_counts]


def read_bop_mesh_facts(root: str | os.PathLike[str]) -> dict[int, tuple[float, Floats]]:
    """Return each object's diameter, and its symmetries as 4x4 matrices."""
    from scipy.spatial.transform import RigidTransform, Rotation

    path = find_bop_models(root) / "models_info.json"
    infos, facts = _read_json(path), {}
    with _translate_label_errors(f"{path}: it"):
        for number, info in infos.items():
            symmetries = np.reshape([np.eye(4).ravel(), *info.get("symmetries_discrete", ())], (-1, 4, 4))
            for each in info.get("symmetries_continuous", ()):
                angles = np.linspace(0, 2 * np.pi, _ROUND_STEP_COUNT, endpoint=False)
                spins = Rotation.from_rotvec(np.outer(angles, each["axis"]))
                motions = RigidTransform.from_components(each["offset"] - spins.apply(each["offset"]), spins)
                symmetries = (motions.as_matrix()[:, None] @ symmetries).reshape(-1, 4, 4)
            facts[int(number)] = float(info["diameter"]), symmetries
    return facts


def _list_scenes(root: str | os.PathLike[str], split: str) -> list[Path]:
    # T-LESS and HomebrewedDB name a split after its sensor.
    patterns = (f"{name}/*/scene_gt.json" for name in (split, f"{split}_primesense"))
    if not (label_paths := next(filter(None, (sorted(Path(root).glob(pattern)) for pattern in patterns)), [])):
        raise InputError(f"{Path(root, split)}: has no <scene>/scene_gt.json; name a split that has pose labels.")
    return [path.parent for path in label_paths]


def _read_scene(scene: Path) -> Iterator[BopFrame]:
    poses_by_frame = _read_json(scene / "scene_gt.json")
    infos_by_frame = _read_json(scene / "scene_gt_info.json")
    views = _read_scene_views(scene)
    scene_id = int(scene.name) if scene.name.isdecimal() else 0
    for frame, poses in poses_by_frame.items():
        origin = f"{scene / 'scene_gt.json'}, frame {frame}"
        with _translate_label_errors(f"{origin}: it, scene_gt_info.json or scene_camera.json"):
            objects = [_parse_object(*pair) for pair in zip(poses, infos_by_frame[frame], strict=True)]
            view, image_id = replace(views[frame], origin=origin), int(frame)
        counts = Counter(each.number for each in objects if each.visible_fraction >= _MIN_TARGET_FRACTION)
        yield BopFrame(scene_id, image_id, view, objects, counts)


def _read_scene_views(scene: Path) -> dict[str, View]:
    path = scene / "scene_camera.json"
    photos, depths = (_list_images(scene, directories) for directories in (("gray", "rgb"), ("depth",)))
    views = {}
    for frame, camera in _read_json(path).items():
        stem = frame.zfill(6)
        with _translate_label_errors(f"{path}, frame {frame}: it"):
            fields: dict[str, Any] = {"intrinsics": _parse_intrinsics(camera), "depth": depths.get(stem)}
            fields["depth_scale"] = float(camera.get("depth_scale", 1)) / 1000
        views[frame] = View(photos.get(stem), given_as=str(scene / "rgb" / stem), **fields)
    return views


def _list_images(scene: Path, directories: Collection[str]) -> dict[str, Path]:
    paths = (path for directory in directories for path in sorted((scene / directory).glob("*")))
    return {path.stem: path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}


def _require_photo(frame: BopFrame) -> BopFrame:
    if frame.view.image is None:
        problem = f"{frame.view.origin}: has no photo {frame.view.given_as}.png or .jpg"
        raise InputError(f"{problem}; extract the whole split.")
    return frame


def _create_object_views(frame: BopFrame, visible_over: float) -> Iterator[View]:
    from scipy.spatial.transform import Rotation

    for index, (number, pose, box, visible_fraction) in enumerate(frame.objects):
        if visible_fraction > visible_over:
            photo = Path(str(_require_photo(frame).view.image))
            quaternion = Rotation.from_matrix(pose[:, :3]).as_quat(canonical=True, scalar_first=True)
            labels: dict[str, Any] = {"quaternion_wxyz": tuple(quaternion.tolist()), "box": box}
            labels["mask"] = find_file(photo.parent.parent / "mask_visib" / f"{photo.stem}_{index:06d}.png")
            origin = f"{frame.view.origin}, object {index}"
            yield create_view(photo, format_bop_name(number), origin=origin, intrinsics=frame.view.intrinsics, **labels)


@contextmanager
def _translate_label_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{subject} is invalid ({cause}); copy the labels again.") from error


def _parse_object(pose: dict[str, Any], info: dict[str, Any]) -> BopObject:
    """An object outside the frame may have any label."""
    matrix = np.array(pose["cam_R_m2c"], float).reshape(3, 3)
    position = np.array(pose["cam_t_m2c"], float).reshape(3)
    is_rotation = np.allclose(matrix @ matrix.T, np.eye(3), atol=0.05) and np.linalg.det(matrix) > 0
    if info["visib_fract"] > 0 and not (np.isfinite(position).all() and position[2] > 0 and is_rotation):
        raise ValueError("the pose is not a rotation in front of the camera")
    pose_mm = np.column_stack([matrix, position])
    return BopObject(int(pose["obj_id"]), pose_mm, _get_amodal_box(info), float(info["visib_fract"]))


def _parse_intrinsics(camera: dict[str, Any]) -> Intrinsics:
    fx, _, cx, _, fy, cy, _, _, _ = camera["cam_K"]
    fx, fy, cx, cy = Camera(fx, fy, cx, cy)
    return fx, fy, cx, cy


def _get_amodal_box(info: dict[str, Any]) -> Box:
    left, top, width, height = map(float, info["bbox_obj"])  # Includes occluded parts, as a render's box does.
    return left, top, width, height


def _read_json(path: Path, expected_type: type = dict) -> Any:
    with translate_read_errors(path):
        content = json.loads(read_file(path, _MAX_JSON_BYTES, "split the scene"))
    if not isinstance(content, expected_type):
        expected = "object of entries by number" if expected_type is dict else "array"
        raise InputError(f"{path}: is not a JSON {expected}; copy it again.")
    return content
