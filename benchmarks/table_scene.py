"""Enrol the labelled objects of a Washington RGB-D scene from its first half, and recognise them in its second.

python benchmarks/table_scene.py DIRECTORY/table_1 [colour] [depth] [both]
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import viewfold
from viewfold.core.geometry import compute_iou

INTRINSICS = (570.3, 570.3, 319, 239)
MIN_IOU = 0.3  # The labelled boxes are loose.


def read_labelled_frames(directory):
    """Yield each frame, with a view for each of its labelled boxes."""
    annotations = loadmat(directory.with_suffix(".mat"), squeeze_me=True, struct_as_record=False)["bboxes"]
    depth_paths = {int(path.stem.split("_")[-2]): path for path in directory.glob("*_depth.png")}
    for frame_number, depth_path in sorted(depth_paths.items()):
        image_path = next(directory.glob(f"{directory.name}_{frame_number}.*"))
        frame = viewfold.View(image_path, depth=depth_path, intrinsics=INTRINSICS)
        yield frame, [create_label(frame, annotation) for annotation in np.atleast_1d(annotations[frame_number - 1])]


def create_label(frame, annotation):
    left, top = annotation.left, annotation.top
    box = tuple(map(float, (left, top, annotation.right - left, annotation.bottom - top)))
    return replace(
        frame, instance=f"{annotation.category}_{annotation.instance}", category=annotation.category, box=box
    )


def is_fully_visible(box):
    left, top, width, height = box
    return left > 1 and top > 1 and left + width < 640 and top + height < 480


def is_centre_inside(box, other):
    return all(other[axis] <= box[axis] + box[axis + 2] / 2 <= other[axis] + other[axis + 2] for axis in (0, 1))


def score_frames(model, frames, keep_names=True, **options):
    """Count the results for fully visible objects, and for clutter: segments whose centre is in no labelled box."""
    table = viewfold.Tabletop(keep_names=keep_names)
    counts = Counter()
    last_track_ids = {}
    for frame, labels in frames:
        answers = table.recognise(model, frame, **options)
        for label in (label for label in labels if is_fully_visible(label.box)):
            counts["objects"] += 1
            best = max(answers, key=lambda answer: compute_iou(answer.box, label.box), default=None)
            if best and compute_iou(best.box, label.box) >= MIN_IOU:
                counts["found"] += 1
                counts["category"] += int(best.category == label.category)
                counts["instance"] += int(best.instance == label.instance)
                counts["id switches"] += int(last_track_ids.get(label.instance, best.track_id) != best.track_id)
                last_track_ids[label.instance] = best.track_id
        for answer in answers:
            if not any(is_centre_inside(answer.box, label.box) for label in labels):
                counts["clutter"] += 1
                counts["clutter named"] += int(answer.status != "unknown")
    return dict(counts)


def main():
    frames = list(read_labelled_frames(Path(sys.argv[1])))
    training_frames = frames[: len(frames) // 2]
    query_frames = frames[len(frames) // 2 :]
    views = viewfold.enrol(view for frame, labels in training_frames for view in labels or [frame])
    print("Enrolled", dict(Counter(view.instance for view in views)))
    for modalities in sys.argv[2:] or ["both"]:
        model = viewfold.fit(views, modalities=modalities)
        print(modalities, "closed set", score_frames(model, query_frames, closed_set=True))
        print(modalities, "default", score_frames(model, query_frames))
        print(modalities, "independent frames", score_frames(model, query_frames, keep_names=False))


if __name__ == "__main__":
    main()
