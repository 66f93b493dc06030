"""Functions that the benchmarks share."""

import http.client
import json
import math
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np


def time_call(function, repeat_count=1, clock=time.perf_counter):
    """Call `function` repeatedly. Return its last result, and the minimum duration in seconds."""
    min_duration_s = math.inf
    for _ in range(repeat_count):
        start = clock()
        result = function()
        min_duration_s = min(min_duration_s, clock() - start)
    return result, min_duration_s


def time_cpu(function):
    """Return the result of one call, and its CPU time in seconds."""
    return time_call(function, clock=time.process_time)


def compute_azimuth_errors_deg(predicted_deg, true_deg):
    return np.abs((np.asarray(predicted_deg, float) - true_deg + 180) % 360 - 180)


@contextmanager
def connect_to_service(model_path):
    """Serve a model on loopback, and yield a function that posts a body to a route and returns the JSON response."""
    command = [sys.executable, "-m", "viewfold", "serve", model_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = http.client.HTTPConnection(re.search(r"127\.0\.0\.1:\d+", server.stdout.readline())[0])

            def post_body(route, body):
                connection.request("POST", route, body, {"Content-Type": "image/jpeg"})
                response = connection.getresponse()
                assert response.status == 200, response.read()
                return json.load(response)

            yield post_body
        finally:
            server.terminate()


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout
