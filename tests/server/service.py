"""Services on loopback ports, and files to upload to them."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import uvicorn
from PIL import Image
from trimesh.creation import box

import viewfold
from tests.support.synthetic import render_image, render_object
from viewfold import View
from viewfold.imaging.table_frames import Placed, render_table
from viewfold.server import create_app

TOKEN = "a-token-for-these-tests"


@contextmanager
def run_service_command(model_path, *options):
    """Yield the URL of `viewfold serve`. On Ctrl-C it must exit cleanly, and log no traceback."""
    command = [sys.executable, "-m", "viewfold", "serve", model_path, "--port", "0", *options]
    log_path = model_path.with_name("stderr.txt")  # A full pipe would block the service.
    environment = os.environ | {"VIEWFOLD_TOKEN": TOKEN}
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            url = server.stdout.readline().split()[2]
            assert url.startswith("http://127.0.0.1:")
            yield url
        finally:
            server.send_signal(signal.SIGINT)
    assert "Traceback" not in log_path.read_text()
    assert server.returncode == 0


@contextmanager
def run_service_thread(model, **options):
    """Yield the URL of the app, served in this process."""
    server = uvicorn.Server(uvicorn.Config(create_app(model, **options), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def encode_image(image, image_format="JPEG", mode="RGB", **options):
    content = io.BytesIO()
    Image.fromarray(image).convert(mode).save(content, image_format, **options)
    return content.getvalue()


def encode_array(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def encode_png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=0)
    return content.getvalue()


def convert_to_millimetres(depth_m):
    return np.rint(1000 * depth_m).astype(np.uint16)


def convert_to_json(answer):
    return json.loads(json.dumps(answer.as_dict()))


def render_frame(*positions_m):
    frame = render_table([Placed(box((0.08, 0.08, 0.1)), (x, y, 0)) for x, y in positions_m], width=320)
    depth_mm = convert_to_millimetres(frame.depth_m)
    return View(frame.colour, depth=depth_mm, intrinsics=frame.intrinsics, given_as="frame.png")


def render_depth_mm(azimuth_deg):
    return convert_to_millimetres(render_object("van", azimuth_deg).depth)


def fit_depth_model(has_colour):
    """A model of the van that cannot reject."""
    views = [
        View(render_image("van", azimuth) if has_colour else None, "van", None, azimuth, depth=render_depth_mm(azimuth))
        for azimuth in range(0, 360, 60)
    ]
    return viewfold.fit(views, method="nearest")
