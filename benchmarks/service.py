"""Load-test `viewfold serve` on loopback, against an empty FastAPI route that receives the same uploads. Linux only.

python benchmarks/service.py [--seconds 30] [--data MANIFEST]

Uploads are forms for half the time, and bare bodies for the other half. One in ten is corrupt. Every answer is
compared with the library's, and the exit status is 1 for a 5xx response, a different answer, or memory growth.
"""

import argparse
import asyncio
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import chain, product
from pathlib import Path

import numpy as np
from PIL import Image

import viewfold
from viewfold.core.poses import ROTATIONS
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import demo_objects
from viewfold.sources.reading import read_object_image
from viewfold.splits import every_nth_view

CLIENT_COUNT = 16
MAX_UPLOAD_COUNT = 180
WARM_UP_S = 3
MAX_GROWTH_MB = 10


def serve_empty_route():
    """Use the same server and settings as viewfold."""
    import uvicorn
    from fastapi import FastAPI, Request

    app = FastAPI()

    @app.post("/predict")
    async def count_bytes(request: Request):
        if "content-type" in request.headers:
            async with request.form() as form:
                return {"n_bytes": len(await form["image"].read())}
        return {"n_bytes": len(await request.body())}

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False)).run([listener])


def render_views():
    views = []
    for shape, azimuth_deg in product(demo_objects(), range(0, 360, 5)):
        pose = ROTATIONS.from_angles(np.array([azimuth_deg, 25.0, 0]))
        image = render_mesh(shape.mesh, pose, 128, backdrop=(238, 241, 245)).colour
        views.append(viewfold.View(image, shape.instance, shape.category, azimuth_deg))
    return views


def encode_view(view):
    content = io.BytesIO()
    Image.fromarray(read_object_image(view)).save(content, "JPEG", quality=90)
    return content.getvalue()


def corrupt_upload(content, seed):
    return [content[: len(content) // 2], content[:30], b"", np.random.default_rng(seed).bytes(5000)][seed % 4]


def encode_request(content, is_form):
    header = "POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    if is_form:
        header += "Content-Type: multipart/form-data; boundary=between-the-parts\r\n"
        part_header = b'--between-the-parts\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'
        content = part_header + content + b"\r\n--between-the-parts--\r\n"
    return f"{header}Content-Length: {len(content)}\r\n\r\n".encode() + content


async def run_client(port, requests, index, deadline, responses):
    """Send requests on one keep-alive connection. A client library would be slower than either server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while time.perf_counter() < deadline:
        index = (index + 1) % len(requests)
        writer.write(requests[index])
        header = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(header.partition(b"content-length:")[2].split()[0]))
        responses[index, int(header[9:12]), body] += 1
    writer.close()


async def run_clients(port, requests, duration_s):
    """Return the count of each (request index, status, body)."""
    responses = Counter()
    deadline = time.perf_counter() + duration_s
    await asyncio.gather(
        *(run_client(port, requests, 11 * index, deadline, responses) for index in range(CLIENT_COUNT))
    )
    return responses


def read_process_usage(pid):
    """Return the CPU seconds and the resident megabytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    cpu_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return cpu_s, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_server(name, arguments, uploads, duration_s):
    """Return all responses, the requests per second for each encoding, and the memory growth in megabytes."""
    requests_by_encoding = {
        "forms": [encode_request(content, is_form=True) for content in uploads],
        "bare bodies": [encode_request(content, is_form=False) for content in uploads],
    }
    all_responses = Counter()
    rates = {}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2].partition("/")[0])
            interleaved = list(chain.from_iterable(zip(*requests_by_encoding.values(), strict=True)))
            asyncio.run(run_clients(port, interleaved, WARM_UP_S))
            _, start_mb = read_process_usage(server.pid)
            for encoding, requests in requests_by_encoding.items():
                start_cpu_s, _ = read_process_usage(server.pid)
                responses = asyncio.run(run_clients(port, requests, duration_s / 2))
                end_cpu_s, end_mb = read_process_usage(server.pid)
                all_responses += responses
                rates[encoding] = responses.total() / (duration_s / 2)
                cpu_us = 1e6 * (end_cpu_s - start_cpu_s) / responses.total()
                print(
                    f"{name}, {encoding}: {rates[encoding]:,.0f} requests per second, "
                    f"{cpu_us:.0f} µs of CPU each, {start_mb:.0f} to {end_mb:.0f} MB"
                )
        finally:
            server.terminate()
    return all_responses, rates, end_mb - start_mb


def is_expected_response(status, body, expected):
    """expected: the library's answer, or None for a corrupt upload.

    A batch rounds differently from a single image, which can also select another pose of a symmetric object.
    """
    if expected is None:
        return 400 <= status < 500
    if status != 200:
        return False
    actual = json.loads(body)
    period = 360 / (expected.symmetry or 1e6)
    error_deg = ((actual["azimuth_deg"] or 0) - (expected.azimuth_deg or 0) + period / 2) % period - period / 2
    limits = {"elevation_deg": 0.1, "roll_deg": 0.1, "uncertainty_deg": 0.1, "confidence": 0.001}
    return (
        all(actual[name] == getattr(expected, name) for name in ("status", "instance", "category", "symmetry"))
        and all(abs((actual[name] or 0) - (getattr(expected, name) or 0)) < limit for name, limit in limits.items())
        and abs(error_deg) < 0.1
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--data", help="labelled crops; by default rendered objects of 128 px")
    parser.add_argument("--empty", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.empty:
        return serve_empty_route()
    training, queries = every_nth_view(viewfold.read_views(options.data) if options.data else render_views(), 2)
    model = viewfold.fit(training)
    uploads = [encode_view(view) for view in queries[:: 1 + len(queries) // MAX_UPLOAD_COUNT]]
    answers = [model.predict(Image.open(io.BytesIO(content))) for content in uploads]
    for index in range(9, len(uploads), 10):
        uploads[index] = corrupt_upload(uploads[index], index // 10)
        answers[index] = None
    _, empty_rates, _ = measure_server("Empty route", [__file__, "--empty"], uploads, options.seconds / 3)
    with tempfile.TemporaryDirectory() as directory:
        model.save(model_path := f"{directory}/model.viewfold")
        arguments = ["-m", "viewfold", "serve", model_path, "--port", "0"]
        responses, rates, growth_mb = measure_server("viewfold", arguments, uploads, options.seconds)
    failure_count = sum(count for (_, status, _), count in responses.items() if status >= 500)
    mismatch_count = sum(
        count
        for (index, status, body), count in responses.items()
        if not is_expected_response(status, body, answers[index])
    )
    print(f"{responses.total():,} requests: {failure_count} were 5xx, and {mismatch_count} differed from the library.")
    for encoding, rate in rates.items():
        print(f"With {encoding}, viewfold serves {rate / empty_rates[encoding]:.2f} times as many as the empty route.")
    return 1 if failure_count or mismatch_count or growth_mb > MAX_GROWTH_MB else 0


if __name__ == "__main__":
    sys.exit(main())
