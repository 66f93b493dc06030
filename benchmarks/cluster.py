"""CPU time per image in the workers, the scheduler and the client of a Dask cluster on loopback.

python benchmarks/cluster.py [--fit]

With --fit it measures `fit` instead of `predict`, which takes a few minutes.
"""

import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from distributed import Client
from PIL import Image

import viewfold
from viewfold.core.parallel import get_thread_count
from viewfold.core.poses import ROTATIONS
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import demo_objects

IMAGE_PX = 128
QUERY_COUNT = 20_000
WARM_UP_QUERIES_PER_WORKER = 1024
FIT_VIEW_COUNTS = (5_000, 25_000)
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@contextmanager
def start_cluster(directory):
    """Start the scheduler and each worker as separate processes, so that each has its own CPU time."""
    scheduler_file = directory / "scheduler.json"
    commands = [("scheduler", "--port", "0")] + [("worker", "--nthreads", "1", "--no-nanny")] * get_thread_count()
    with ExitStack() as stack:
        for command in commands:
            arguments = [sys.executable, "-m", "dask", *command, *LOOPBACK_OPTIONS, "--scheduler-file", scheduler_file]
            process = stack.enter_context(subprocess.Popen(arguments, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        client = stack.enter_context(Client(scheduler_file=str(scheduler_file), timeout=60))
        client.wait_for_workers(get_thread_count())
        yield client


def render_images(directory, azimuths_deg):
    """Write a JPEG of each demo object at each azimuth, and return their manifest rows."""
    rows = []
    for index, shape in enumerate(demo_objects()):
        for azimuth_deg in azimuths_deg:
            pose = ROTATIONS.from_angles(np.array([azimuth_deg, 25.0, 0]))
            image = render_mesh(shape.mesh, pose, IMAGE_PX, backdrop=(238, 241, 245)).colour
            Image.fromarray(image).save(directory / f"{index}-{azimuth_deg}.jpg", quality=90)
            rows.append(f"{index}-{azimuth_deg}.jpg,{shape.instance},{azimuth_deg}")
    return rows


def write_manifest(directory, rows, row_count):
    path = directory / f"{row_count}.csv"
    path.write_text("\n".join(["image,instance,azimuth_deg", *islice(cycle(rows), row_count)]))
    return path


def time_on_cluster(client, function, *arguments):
    """Return the result, and the seconds of wall time and of CPU time in the client, scheduler and workers."""

    def read_clocks():
        workers_s = sum(client.run(time.process_time).values())
        return np.array(
            [time.perf_counter(), time.process_time(), client.run_on_scheduler(time.process_time), workers_s]
        )

    start = read_clocks()
    result = function(*arguments)
    return result, read_clocks() - start


def print_row(name, durations_s):
    print(f"{name:24}" + "".join(f"{1e6 * duration_s:11.0f}" for duration_s in durations_s))


def measure_predict(client, directory, training_rows):
    model = viewfold.fit(write_manifest(directory, training_rows, len(training_rows)))
    rows = render_images(directory, range(3, 360, 40))

    def predict_json_lines(row_count, executor):
        """Do the work of `viewfold predict --json`."""
        answers = model.answers(write_manifest(directory, rows, row_count), executor=executor)
        return [json.dumps(answer.as_dict()) for answer in answers]

    outputs = []
    for name, executor in (("predict, one process", None), ("predict, cluster", client)):
        predict_json_lines(WARM_UP_QUERIES_PER_WORKER * get_thread_count(), executor)
        lines, durations_s = time_on_cluster(client, predict_json_lines, QUERY_COUNT, executor)
        print_row(name, durations_s / QUERY_COUNT)
        outputs.append(lines)
    accuracy = np.mean([json.loads(line)["instance"] == row.split(",")[1] for line, row in zip(lines, cycle(rows))])
    print(f"Identical answers: {outputs[0] == outputs[1]}. Instance accuracy: {accuracy:.1%}.")
    tracemalloc.start()
    views = viewfold.read_views(write_manifest(directory, rows, QUERY_COUNT))
    print(f"The client's peak memory: {tracemalloc.get_traced_memory()[1] / len(views):.0f} bytes per row.")


def measure_fit(client, directory, rows):
    def fit_model(row_count):
        return viewfold.fit(write_manifest(directory, rows, row_count), store_views=False, executor=client)

    fit_model(36)  # Warm-up.
    small_count, large_count = FIT_VIEW_COUNTS
    _, small_s = time_on_cluster(client, fit_model, small_count)
    _, large_s = time_on_cluster(client, fit_model, large_count)
    print_row(f"fit, {small_count:,} views", small_s / small_count)
    print_row("fit, each further view", (large_s - small_s) / (large_count - small_count))


def main():
    measure = measure_fit if "--fit" in sys.argv else measure_predict
    with tempfile.TemporaryDirectory() as path, start_cluster(directory := Path(path)) as client:
        print(f"{len(demo_objects())} objects, {IMAGE_PX} px JPEGs, {get_thread_count()} workers")
        print(f"{'µs per image':24}" + "".join(f"{name:>11}" for name in ("wall", "client", "scheduler", "workers")))
        measure(client, directory, render_images(directory, range(0, 360, 10)))


if __name__ == "__main__":
    main()
