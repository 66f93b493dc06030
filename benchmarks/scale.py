"""How the default method scales with the number of objects, against Faiss. It needs the extra `benchmark`.

python benchmarks/scale.py [OBJECTS ...] [--views 12] [--siblings 10] [--images] [--hnsw]

Each stage runs in its own process, which isolates its peak memory.
Times are CPU times, but a single query's is its latency.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from measurement import compute_azimuth_errors_deg, time_call, time_cpu

import viewfold
from viewfold.core.parallel import split_batches
from viewfold.core.poses import CIRCLE
from viewfold.features import Hog
from viewfold.imaging.augmentation import augment_crop
from viewfold.imaging.backdrop import segment_backdrop

QUERY_KINDS = "clean", "cluttered", "untrained"
QUERY_COUNT = 512
SINGLE_QUERY_COUNT = 100
FLAT_SINGLE_QUERY_COUNT = 10
BLOB_COUNT = 9
IMAGE_PX = 96


@dataclass(frozen=True)
class BlobImage:
    """Coloured blobs that rotate about an axis, drawn lazily. The instances of a category are variants of a layout."""

    instance: int
    category: int
    azimuth_deg: float

    def __array__(self, dtype=None, copy=None):
        layout = np.random.default_rng([0, self.category]).uniform(-1, 1, (BLOB_COUNT, 9))
        variation = np.random.default_rng([1, self.instance]).uniform(-1, 1, (BLOB_COUNT, 9))
        blobs = 0.75 * layout + 0.25 * variation
        angle = np.radians(self.azimuth_deg)
        xs, depths = (blobs[:, :2] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]).T
        image = np.full((IMAGE_PX, IMAGE_PX, 3), 225, np.uint8)
        for index in depths.argsort():
            y, width, height, tilt, *colour = blobs[index, 2:]
            ellipse = (48 + 24 * xs[index], 48 + 30 * y), (30 + 14 * width, 30 + 14 * height), 90 * tilt
            cv2.ellipse(image, ellipse, [110 + 110 * channel for channel in colour], -1, cv2.LINE_AA)
        return image


class Queries(NamedTuple):
    instances: np.ndarray
    azimuths_deg: np.ndarray
    descriptors: np.ndarray

    def format_errors(self, instances, azimuths_deg):
        errors_deg = compute_azimuth_errors_deg(azimuths_deg, self.azimuths_deg)
        return f"wrong {np.mean(instances != self.instances):.1%}, mean {errors_deg.mean():.2f}°"


def create_labels(instance_count, view_count):
    """Return the instance and the azimuth of each training view."""
    azimuths_deg = np.arange(view_count) * 360 / view_count
    return np.arange(instance_count).repeat(view_count), np.tile(azimuths_deg, instance_count)


def create_images(instances, azimuths_deg, category_size=0):
    pairs = zip(instances.tolist(), azimuths_deg.tolist(), strict=True)
    return [BlobImage(instance, instance // max(category_size, 1), azimuth_deg) for instance, azimuth_deg in pairs]


def describe_images(images):
    descriptors = np.empty((len(images), Hog()(np.array(images[:1])).shape[1]), np.float32)
    for batch in split_batches(len(images), 256):
        descriptors[batch] = Hog()(np.array(images[batch]))
    return descriptors


def create_queries(instance_count, query_count, category_size=0, kind="clean"):
    """kind: "clean", "cluttered" or "untrained"."""
    rng = np.random.default_rng(0)
    instances = rng.integers(instance_count, size=query_count) + 2 * instance_count * (kind == "untrained")
    azimuths_deg = rng.uniform(0, 360, query_count)
    images = create_images(instances, azimuths_deg, category_size)
    if kind == "cluttered":
        images = [augment_crop(image, segment_backdrop(image), 1, rng, 0)[0] for image in np.array(images)]
    return Queries(instances, azimuths_deg, describe_images(images))


def list_capture_instances(model):
    return np.array([int(capture.instance) for capture in model.label_map.captures])


def decode_hypotheses(hypotheses, capture_instances):
    """Return the predicted instances and azimuths."""
    return capture_instances[hypotheses.captures], CIRCLE.to_angles(hypotheses.poses)[:, 0]


def get_peak_memory_gb():
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e9


def compute_known_fraction(answers):
    return np.mean([answer.status == "known" for answer in answers])


def time_queries(name, predict, queries, single_count):
    """Print and return the seconds per query, batched and single. predict: descriptors to instances and azimuths."""
    predictions, batch_s = time_cpu(lambda: predict(queries.descriptors))
    _, singles_s = time_call(lambda: [predict(row[None]) for row in queries.descriptors[:single_count]])
    batched_s = batch_s / len(queries.descriptors)
    single_s = singles_s / single_count
    accuracy = queries.format_errors(*predictions)
    print(f"  {name:24}{1e6 * batched_s:8.0f} µs batched {1e6 * single_s:8.0f} µs single   {accuracy}", flush=True)
    return np.array([batched_s, single_s])


def write_descriptors(instance_count, options, directory):
    images = create_images(*create_labels(instance_count, options.views), options.siblings)
    np.save(directory / "views.npy", describe_images(images))


def measure_fit(instance_count, options, directory):
    instances, azimuths_deg = create_labels(instance_count, options.views)
    names = instances.astype(str).tolist()
    categories = (instances // options.siblings).astype(str).tolist() if options.siblings else [None] * len(names)
    if options.images:
        images = create_images(instances, azimuths_deg, options.siblings)
        views = list(map(viewfold.View, images, names, categories, azimuths_deg.tolist(), strict=True))
        model, fit_s = time_cpu(lambda: viewfold.fit(views, store_views=False))
    else:
        rows = np.load(directory / "views.npy")
        model, fit_s = time_cpu(lambda: viewfold.fit_descriptors(rows, names, categories, azimuth_deg=azimuths_deg))
    model.save(directory / "model.viewfold")
    size_mb = (directory / "model.viewfold").stat().st_size / 1e6
    peak_gb = get_peak_memory_gb()
    print(f"  fit {fit_s:.1f} s, file {size_mb:.0f} MB, peak {peak_gb:.2f} GB; statuses {model.info()['statuses']}")


def measure_search(instance_count, options, directory):
    """Return the times by kind of query."""
    query_sets = {kind: create_queries(instance_count, QUERY_COUNT, options.siblings, kind) for kind in QUERY_KINDS}
    model, load_s = time_cpu(lambda: viewfold.load(directory / "model.viewfold"))
    _, first_answer_s = time_cpu(lambda: model.predict_descriptors(query_sets["clean"].descriptors[0]))
    _, other_branches_s = time_cpu(lambda: model.predict_descriptors(np.ones(model.dimension_count)))
    capture_instances = list_capture_instances(model)

    def predict(descriptors):
        return decode_hypotheses(model.estimator.estimate(descriptors), capture_instances)

    durations_s = {}
    for kind, queries in query_sets.items():
        known_fraction = compute_known_fraction(model.predict_descriptors(queries.descriptors))
        durations_s[kind] = time_queries(f"viewfold, {kind}", predict, queries, SINGLE_QUERY_COUNT)
        print(f"    {known_fraction:.1%} known")
    print(
        f"  load {load_s:.1f} s, first answer {first_answer_s:.1f} s, other branches {other_branches_s:.1f} s, "
        f"peak {get_peak_memory_gb():.2f} GB"
    )
    return durations_s


def measure_faiss(instance_count, options, directory):
    """Return the times by index and kind of query."""
    import faiss

    instances, azimuths_deg = create_labels(instance_count, options.views)
    descriptors = np.load(directory / "views.npy", mmap_mode="r")
    indices = {"flat": (faiss.IndexFlatL2(descriptors.shape[1]), FLAT_SINGLE_QUERY_COUNT)}
    if options.hnsw:
        indices["HNSW"] = faiss.IndexHNSWFlat(descriptors.shape[1], 32), SINGLE_QUERY_COUNT

    def predict(index, descriptors):
        nearest = index.search(descriptors, 1)[1][:, 0]
        return instances[nearest], azimuths_deg[nearest]

    durations_s = {}
    for name, (index, single_count) in indices.items():
        index.add(descriptors)
        for kind in QUERY_KINDS:
            queries = create_queries(instance_count, QUERY_COUNT, options.siblings, kind)
            durations_s[name, kind] = time_queries(
                f"Faiss {name}, {kind}", partial(predict, index), queries, single_count
            )
    return durations_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("objects", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--views", type=int, default=12, help="of each object")
    parser.add_argument("--siblings", type=int, default=0, help="objects in a category; 0 for no categories")
    parser.add_argument(
        "--images", action="store_true", help="fit to the images, which clutter needs, not to descriptors"
    )
    parser.add_argument("--hnsw", action="store_true", help="also time Faiss HNSW, which takes minutes to build")
    options = parser.parse_args()
    stages = write_descriptors, measure_fit, measure_search, measure_faiss
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as directory:
        for instance_count in options.objects:
            print(f"{instance_count} objects, {options.views} views each", flush=True)
            results = [pool.submit(stage, instance_count, options, Path(directory)).result() for stage in stages]
            *_, viewfold_s, faiss_s = results
            for (name, kind), durations_s in faiss_s.items():
                batched, single = durations_s / viewfold_s[kind]
                print(f"  {kind}: {batched:.1f}x Faiss {name} batched, {single:.1f}x single", flush=True)


if __name__ == "__main__":
    main()
