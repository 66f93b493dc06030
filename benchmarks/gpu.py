"""Throughput on a GPU, against the bare network and a flat search on the same device. It needs the extra `benchmark`.

python benchmarks/gpu.py [--device cuda] [--objects 10000] [--views 12] [--images 4096] [--queries 4096]

With `--device cpu`, PyTorch runs the same code on the CPU: use small sizes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from finding import FRAME_COUNT, OBJECTS_PER_FRAME, create_meshes, create_views, format_accuracy, render_scene
from measurement import compute_azimuth_errors_deg, time_call
from PIL import Image
from scale import (
    create_images,
    create_labels,
    create_queries,
    decode_hypotheses,
    describe_images,
    list_capture_instances,
)

import viewfold
from viewfold.features import Dinov2

FLAT_BATCH_SIZE = 1024
NETWORK_BATCH_SIZE = 256


def time_after_warm_up(function):
    """Return the result and the minimum of two durations. `function` must return its result on the host."""
    function()
    return time_call(function, 2)


def time_bare_network(device, image_count):
    """Return the images per second of DINOv2 alone, on tensors that are already on the device."""
    dtype = torch.float32 if device.startswith("cpu") else torch.float16
    network = transformers.AutoModel.from_pretrained(Dinov2.source).to(device, dtype).eval()
    batch = torch.randn(min(image_count, NETWORK_BATCH_SIZE), 3, Dinov2.size, Dinov2.size, device=device, dtype=dtype)
    batch_count = image_count // len(batch)
    with torch.inference_mode():
        _, duration_s = time_after_warm_up(
            lambda: [network(pixel_values=batch).pooler_output for _ in range(batch_count)][-1].cpu()
        )
    return batch_count * len(batch) / duration_s


def measure_descriptors(device, image_count, directory):
    training_images = create_images(*create_labels(4, 12))
    views = [viewfold.View(image, str(image.instance), None, image.azimuth_deg) for image in training_images]
    viewfold.fit(views, features="dinov2", device=device).save(directory / "deep.viewfold")
    rng = np.random.default_rng(0)
    images = create_images(rng.integers(4, size=image_count), rng.uniform(0, 360, image_count))
    paths = [directory / f"{index}.jpg" for index in range(image_count)]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(np.array(image)).resize((224, 224)).save(path, quality=95)

    model = viewfold.load(directory / "deep.viewfold", device=device)
    answers, duration_s = time_after_warm_up(lambda: model.predict(paths, closed_set=True))
    rate = image_count / duration_s
    bare_rate = time_bare_network(device, image_count)
    print(f"JPEG to answer {rate:.0f} per second, the bare network {bare_rate:.0f}: {rate / bare_rate:.0%} (aim: 70%)")

    cpu_answers = viewfold.load(directory / "deep.viewfold", device="cpu").predict(paths[:64], closed_set=True)
    pairs = list(zip(cpu_answers, answers, strict=False))
    agreement = np.mean([first.instance == second.instance for first, second in pairs])
    max_deg = max(compute_azimuth_errors_deg(first.azimuth_deg, second.azimuth_deg) for first, second in pairs)
    print(f"  against the CPU: {agreement:.0%} the same names, and poses at most {max_deg:.2f}° apart")


def measure_search(device, instance_count, view_count, query_count, directory):
    instances, azimuths_deg = create_labels(instance_count, view_count)
    descriptors = describe_images(create_images(instances, azimuths_deg))
    queries = create_queries(instance_count, query_count)
    cpu_model = viewfold.fit_descriptors(descriptors, instances.astype(str), azimuth_deg=azimuths_deg)
    cpu_model.save(directory / "large.viewfold")
    model = viewfold.load(directory / "large.viewfold", device=device)
    gallery = torch.asarray(descriptors, device=device)
    squared_norms = (gallery * gallery).sum(1)

    def search_flat():
        batches = torch.asarray(queries.descriptors, device=device).split(FLAT_BATCH_SIZE)
        nearest = [torch.addmm(squared_norms, batch, gallery.T, alpha=-2).argmin(1) for batch in batches]
        return torch.cat(nearest).cpu().numpy()

    hypotheses, device_s = time_after_warm_up(lambda: model.estimator.estimate(queries.descriptors))
    nearest, flat_s = time_after_warm_up(search_flat)
    cpu_hypotheses, cpu_s = time_after_warm_up(lambda: cpu_model.estimator.estimate(queries.descriptors))
    capture_instances = list_capture_instances(model)
    for name, duration_s, predicted_instances, predicted_deg in (
        (f"viewfold on {device}", device_s, *decode_hypotheses(hypotheses, capture_instances)),
        ("viewfold on the CPU", cpu_s, *decode_hypotheses(cpu_hypotheses, capture_instances)),
        (f"flat on {device}", flat_s, instances[nearest], azimuths_deg[nearest]),
    ):
        accuracy = queries.format_errors(predicted_instances, predicted_deg)
        print(f"{name:20}{1e6 * duration_s / query_count:8.1f} µs   {accuracy}")
    is_same = (hypotheses.captures == cpu_hypotheses.captures) & (hypotheses.poses == cpu_hypotheses.poses).all(axis=1)
    speedup = f"{flat_s / device_s:.1f}x the flat search (aim: 10x at 10,000 objects)"
    print(f"  {speedup}; {is_same.mean():.1%} of answers equal the CPU's")


def measure_detector(device, directory):
    meshes = create_meshes(OBJECTS_PER_FRAME)
    views, scenes = create_views(meshes), [render_scene(meshes, seed) for seed in range(FRAME_COUNT)]

    def measure_frames(model, name):
        answers, duration_s = time_after_warm_up(lambda: [model.find(image) for image, _ in scenes])
        print(f"  {name:22}{1000 * duration_s / FRAME_COUNT:6.1f} ms a frame   {format_accuracy(answers, scenes)}")
        return {(index, each.instance): each for index, frame in enumerate(answers) for each in frame if each.instance}

    for name in ("cpu", device):
        model, fit_s = time_call(lambda name=name: viewfold.fit(views, detect=True, device=name))
        print(f"fit --detect on {name}: {fit_s:.1f} s")
        answers = measure_frames(model, f"answered on {name}")
    model.save(directory / "finder.viewfold")
    cpu_answers = measure_frames(viewfold.load(directory / "finder.viewfold"), "answered on cpu")
    shared = answers.keys() & cpu_answers.keys()
    differences_deg = [
        compute_azimuth_errors_deg(answers[key].azimuth_deg, cpu_answers[key].azimuth_deg) for key in shared
    ]
    agreement = f"{len(shared)} of {len(answers | cpu_answers)} names agree"
    print(f"  {agreement}; their poses differ by a median of {np.median(differences_deg):.2f}°")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    for name, default in {"objects": 10_000, "views": 12, "images": 4096, "queries": 4096}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    device = "cpu:0" if options.device == "cpu" else options.device  # Plain "cpu" would search in NumPy.
    with tempfile.TemporaryDirectory() as directory:
        measure_descriptors(device, options.images, Path(directory))
        measure_search(device, options.objects, options.views, options.queries, Path(directory))
        measure_detector(device, Path(directory))


if __name__ == "__main__":
    main()
