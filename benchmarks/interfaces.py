"""Time every feature from Python, the shell and HTTP, against only decoding its input with the same threads.

python benchmarks/interfaces.py

Python's time is the minimum of two calls, the shell's includes start-up, and HTTP's is of one client on loopback.
"""

import csv
import json
import sys
import tempfile
from contextlib import chdir
from functools import partial
from itertools import batched, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measurement import connect_to_service, run_python, time_call
from PIL import Image

import viewfold
from viewfold.core.parallel import map_in_threads

MODEL_NAMES = ("circle", "sphere", "rotations")
MODEL_BY_QUERY_SET = {
    **dict.fromkeys(("64 px", "128 px", "cluttered", "640x480", "12 MP"), "circle"),
    "on the sphere": "sphere",
    "rotated": "rotations",
}
INTRINSICS_COLUMNS = ("fx", "fy", "cx", "cy")
MAX_REQUEST_COUNT = 200


class Case(NamedTuple):
    feature: str
    data_name: str
    model_name: str | None
    expression: str  # In it, `data` is the manifest's path and `model` is the loaded model.
    command: str  # In it, DATA and MODEL are the paths.


def generate_cases():
    for name in MODEL_NAMES:
        yield Case("fit", name, None, f"viewfold.fit(data).save('{name}.viewfold')", "fit DATA -o new.viewfold")
    yield Case("add", "another", "circle", "viewfold.add(model, data)", "add MODEL DATA -o new.viewfold")
    yield Case("load", "one", "circle", "viewfold.load('circle.viewfold').predict(data)", "predict MODEL DATA")
    for name, model_name in MODEL_BY_QUERY_SET.items():
        yield Case("predict", name, model_name, "model.predict(data, closed_set=True)", "predict MODEL DATA --json")
    yield Case("track", "clip", "circle", "list(viewfold.track(model, data))", "track MODEL DATA --json")
    frame_loop = "sum(1 for frame in viewfold.read_views(data) if table.{})"
    yield Case("segment", "tables", None, frame_loop.format("segment(frame)"), "segment DATA -o segments")
    yield Case("scene", "tables", "circle", frame_loop.format("recognise(model, frame)"), "scene MODEL DATA --json")
    render_loop = "sum(model.render(view.instance, view.azimuth_deg).size for view in viewfold.read_views(data))"
    yield Case("render", "640x480", "circle", render_loop, "render MODEL DATA -o rendered")
    yield Case("evaluate", "circle", None, "len(viewfold.evaluate(data, folds=2))", "evaluate DATA --folds 2")
    yield Case("report", "circle", "circle", "write_report(model, 'page.html')", "report MODEL")


def write_manifest(name, rows):
    with Path(f"{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_image_set(rng, name, shapes, poses_deg, size=(128, 128), repeat_count=1):
    """Write a JPEG of each shape at each pose, and a manifest that lists each `repeat_count` times."""
    # Local imports keep the renderer out of the processes whose peak memory is measured.
    from viewfold.core.poses import ANGLE_NAMES, ROTATIONS
    from viewfold.imaging.augmentation import augment_crop
    from viewfold.imaging.rendering import render_mesh

    rows = []
    for index, (shape, pose_deg) in enumerate(product(shapes, poses_deg)):
        angles_deg = np.array([0.0, 25, 0])
        angles_deg[: len(pose_deg)] = pose_deg
        rendering = render_mesh(
            shape.mesh, ROTATIONS.from_angles(angles_deg), min(*size, 256), backdrop=(238, 241, 245)
        )
        image = rendering.colour
        if name == "cluttered":
            image = augment_crop(image, rendering.mask * np.uint8(255), 1, rng)[0]
        noise = rng.integers(0, 5, size[::-1], np.uint8)[..., None]
        path = f"{name}-{index}.jpg"
        Image.fromarray(np.array(Image.fromarray(image).resize(size)) + noise).save(path, quality=90)
        labels = {"image": path, "instance": shape.instance, "category": shape.category}
        rows.append(labels | dict(zip(ANGLE_NAMES, pose_deg, strict=False)))
    write_manifest(name, rows * repeat_count)


def write_data():
    from scenes import generate_scenes, scale_to_table

    from viewfold.imaging.shapes import demo_objects

    shapes = [shape for shape in demo_objects() if shape.instance != "hex nut"]
    rng = np.random.default_rng(7)
    write_images = partial(write_image_set, rng)

    def sample_poses(pose_count, angle_count):
        return rng.uniform((0, 5, -30), (360, 60, 30), (pose_count, 3))[:, :angle_count]

    azimuths_deg = np.arange(0, 360, 10)[:, None]
    write_images("circle", shapes[1:], azimuths_deg)
    write_images("another", shapes[:1], azimuths_deg)
    write_images("sphere", shapes[::4], sample_poses(150, 2))
    write_images("rotations", shapes[::4], sample_poses(400, 3))
    write_images("64 px", shapes[1:], sample_poses(8, 1), (64, 64), repeat_count=16)
    write_images("128 px", shapes[1:], sample_poses(8, 1), repeat_count=16)
    write_images("cluttered", shapes[1:], sample_poses(8, 1), repeat_count=16)
    write_images("640x480", shapes[1:], sample_poses(4, 1), (640, 480), repeat_count=16)
    write_images("12 MP", shapes[1:7], sample_poses(1, 1), (4000, 3000), repeat_count=6)
    write_images("on the sphere", shapes[::4], sample_poses(16, 2), repeat_count=16)
    write_images("rotated", shapes[::4], sample_poses(16, 3), repeat_count=16)
    write_images("clip", shapes[5:6], np.arange(1, 360, 3)[:, None], repeat_count=16)
    write_images("one", shapes[5:6], [[33]])
    rows = []
    for index, scene in enumerate(generate_scenes([scale_to_table(shape) for shape in shapes[1:9]], 2, rng)):
        view = scene.frame.view
        paths = {"image": f"table-{index}.jpg", "depth": f"table-{index}.png"}
        Image.fromarray(view.image).save(paths["image"])
        Image.fromarray(np.rint(1000 * view.depth).astype(np.uint16)).save(paths["depth"])
        rows += [paths | dict(zip(INTRINSICS_COLUMNS, view.intrinsics, strict=True))] * 20
    write_manifest("tables", rows)


def decode_views(views):
    def decode_batch(batch):
        for path in (path for view in batch for path in (view.image, view.depth) if path):
            with Image.open(path) as image:
                np.asarray(image)

    map_in_threads(decode_batch, list(batched(views, max(len(views) // 32, 1), strict=False)))


def measure_python(data_path, model_path, expression):
    """Print the measurements as JSON. It runs in its own process, so that the peak memory is this case's."""
    from viewfold.metrics import score
    from viewfold.report import write_report

    namespace = {"viewfold": viewfold, "data": data_path, "table": viewfold.Tabletop(), "write_report": write_report}
    namespace["model"] = viewfold.load(model_path) if model_path else None
    views = viewfold.read_views(data_path)
    result, python_s = time_call(lambda: eval(expression, namespace), 2)
    peak_line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    accuracy = ""
    if isinstance(result, list):
        scores = score(views, result)
        accuracy = f"{scores.instance_error_pct:.1f}% wrong, {scores.median_deg:.1f}°"
    _, decode_s = time_call(lambda: decode_views(views), 2)
    print(json.dumps([len(views), python_s, decode_s, int(peak_line.split()[1]) // 1000, accuracy]))


def measure_http(model_path, data_path):
    """Return the seconds per request."""
    bodies = [Path(view.image).read_bytes() for view in viewfold.read_views(data_path)[:MAX_REQUEST_COUNT]]
    with connect_to_service(model_path) as post_body:
        return time_call(lambda: [post_body("/predict", body) for body in bodies], 2)[1] / len(bodies)


def measure_case(case):
    data_path = f"{case.data_name}.csv"
    model_path = f"{case.model_name}.viewfold" if case.model_name else ""
    output = run_python(__file__, data_path, model_path, case.expression)
    image_count, python_s, decode_s, peak_mb, accuracy = json.loads(output)
    arguments = [{"DATA": data_path, "MODEL": model_path}.get(word, word) for word in case.command.split()]
    _, shell_s = time_call(lambda: run_python("-m", "viewfold", *arguments))
    http_ms = f"{1000 * measure_http(model_path, data_path):.3f}" if case.feature == "predict" else ""
    times = "".join(f"{1000 * duration_s / image_count:9.3f}" for duration_s in (decode_s, python_s, shell_s))
    print(f"{case.feature:9}{case.data_name:13}{image_count:7}{times}{http_ms:>9}{peak_mb:6}  {accuracy}", flush=True)


def main():
    write_data()
    print("Milliseconds per image.", f"{'n':>5}{'decode':>9}{'Python':>9}{'shell':>9}{'HTTP':>9}{'MB':>6}")
    for case in generate_cases():
        measure_case(case)
    start_up_commands = {
        "importing NumPy, OpenCV and Numba": ["-c", "import numpy, cv2, numba"],
        "viewfold --help": ["-m", "viewfold", "--help"],
        "viewfold predict, one image": ["-m", "viewfold", "predict", "circle.viewfold", "one-0.jpg"],
    }
    for name, arguments in start_up_commands.items():
        print(f"{name}: {time_call(partial(run_python, *arguments), 5)[1]:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_python(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            main()
