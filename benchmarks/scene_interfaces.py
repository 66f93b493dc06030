"""Time a model's answers for whole frames from JPEG files and from a ROS bag: in Python, in the shell and over HTTP."""

import json
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
from measurement import connect_to_service, run_python, time_call
from PIL import Image
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

import viewfold
from viewfold.pipeline.queries import convert_to_views


def write_bag(path, images):
    store = get_typestore(Stores.ROS2_HUMBLE)
    types = store.types
    with Writer(path, version=9) as writer:
        connection = writer.add_connection("/camera/image_raw", "sensor_msgs/msg/Image", typestore=store)
        for time_s, image in enumerate(images):
            header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](time_s, 0), "camera")
            message = types[connection.msgtype](header, *image.shape[:2], "rgb8", 0, image[0].size, image.ravel())
            writer.write(connection, time_s * 10**9, store.serialize_cdr(message, connection.msgtype))


def measure_interfaces(name, model, images, intrinsics=None):
    """Print the milliseconds per frame, and the count of known answers. The shell's time includes start-up."""
    camera = viewfold.Camera(*intrinsics) if intrinsics else None
    numbers = [f"{number:f}" for number in intrinsics or ()]

    def answer_in_python(source):
        frames = (replace(view, intrinsics=camera) for view in convert_to_views(source))
        return [answer.status for frame in frames for answer in model.find(frame)]

    def answer_in_shell(source):
        options = ["--intrinsics", *numbers] if intrinsics else []
        output = run_python("-m", "viewfold", "scene", "m.viewfold", source, "--afresh", "--json", *options)
        return [json.loads(line)["status"] for line in output.splitlines()]

    def answer_over_http():
        route = f"/scene?intrinsics={','.join(numbers)}" if intrinsics else "/scene"
        return [answer["status"] for path in paths for answer in post_body(route, path.read_bytes())]

    def print_row(interface, function):
        statuses, duration_s = time_call(function, 2)
        print(
            f"  {interface:16}{1000 * duration_s / len(images):9.1f} ms   {statuses.count('known')} known", flush=True
        )

    print(f"{name}, {len(images)} frames of {images[0].shape[1]}x{images[0].shape[0]}")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        model.save("m.viewfold")
        Path("frames").mkdir()
        paths = [Path("frames", f"{index}.jpg") for index in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(image).save(path, quality=95)
        write_bag("bag", images)
        print_row("Python, files", lambda: answer_in_python("frames"))
        print_row("Python, bag", lambda: answer_in_python("bag"))
        print_row("shell, files", lambda: answer_in_shell("frames"))
        print_row("shell, bag", lambda: answer_in_shell("bag"))
        with connect_to_service("m.viewfold") as post_body:
            print_row("HTTP", answer_over_http)


def enlarge_frames(images, intrinsics, factor):
    """Return the frames and the intrinsics of a camera with `factor` times the resolution."""
    fx, fy, cx, cy = intrinsics
    size = factor * images[0].shape[1], factor * images[0].shape[0]
    enlarged = [np.array(Image.fromarray(image).resize(size)) for image in images]
    return enlarged, (factor * fx, factor * fy, factor * (cx + 0.5) - 0.5, factor * (cy + 0.5) - 0.5)
