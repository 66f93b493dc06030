"""Time viewfold and its peers in one run, with the accuracy beside every time. It needs the extra `benchmark`.

python benchmarks/peers.py [OBJECTS | DATA]

DATA: real crops on a plain backdrop with azimuths, such as COIL, in place of renders. Every second view is trained.
"""

import sys
import time
from functools import cache, partial
from typing import NamedTuple

import cv2
import faiss
import numpy as np
import torch
import transformers
from measurement import compute_azimuth_errors_deg, time_call
from scale import create_labels
from skimage.feature import hog
from trimesh.visual import ColorVisuals

import viewfold
from viewfold.core.parallel import map_in_threads
from viewfold.core.poses import CIRCLE, ROTATIONS
from viewfold.features import Dinov2, Hog
from viewfold.features.hog import compute_single_scale_hog
from viewfold.imaging.augmentation import augment_crop
from viewfold.imaging.backdrop import segment_backdrop
from viewfold.imaging.cropping import resize_image
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import demo_objects
from viewfold.sources.reading import read_object_image

VIEWS_PER_OBJECT = 36
QUERY_COUNT = 2000
SINGLE_QUERY_COUNT = 100
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Dataset(NamedTuple):
    images: np.ndarray
    instances: np.ndarray
    azimuths_deg: np.ndarray


class Table:
    """Prints each row's time per input, and its ratio to the first row's. With `queries`, also the accuracy."""

    def __init__(self, title, queries=None):
        self.queries = queries
        self.first_row_us = None
        print(f"\n{title}")

    def measure_row(self, name, function, inputs, is_single, repeat_count=5):
        """function: from a batch of inputs to their instances and azimuths, if the table has queries."""
        batches = [inputs[index : index + 1] for index in range(len(inputs))] if is_single else [inputs]
        results, duration_s = time_after_pause(lambda: [function(batch) for batch in batches], repeat_count)
        duration_us = 1e6 * duration_s / len(inputs)
        self.first_row_us = self.first_row_us or duration_us
        line = f"  {name:34}{duration_us:10.1f} µs {duration_us / self.first_row_us:7.1f}x"
        if self.queries:
            instances, azimuths_deg = map(np.concatenate, zip(*results, strict=True))
            error_rate = np.mean(instances != self.queries.instances[: len(inputs)])
            errors_deg = compute_azimuth_errors_deg(azimuths_deg, self.queries.azimuths_deg[: len(inputs)])
            line += f"   wrong {error_rate:6.1%}   mean {errors_deg.mean():5.2f}°"
        print(line, flush=True)


def time_after_pause(function, repeat_count):
    time.sleep(0.3)  # Let the previous library's threads stop spinning.
    return time_call(function, repeat_count)


def create_meshes(mesh_count, rng):
    """Return the demo's asymmetric shapes, each randomly scaled and recoloured."""
    shapes = [shape for shape in demo_objects() if shape.symmetry == 1]
    meshes = []
    for index in range(mesh_count):
        mesh = shapes[index % len(shapes)].mesh.copy()
        colours = mesh.visual.face_colors[:, :3][:, rng.permutation(3)] * rng.uniform(0.6, 1, 3)
        mesh.apply_scale(rng.uniform(0.75, 1.3, 3))
        mesh.visual = ColorVisuals(mesh, face_colors=colours.astype(np.uint8))
        meshes.append(mesh)
    return meshes


def render_dataset(meshes, instances, azimuths_deg, rng):
    """Return 128 px images with sensor noise, and their masks."""
    poses = ROTATIONS.from_angles(np.array([(azimuth_deg, 25, 0) for azimuth_deg in azimuths_deg]))
    renderings = map_in_threads(
        lambda index: render_mesh(meshes[instances[index]], poses[index], backdrop=(225, 225, 225)), range(len(poses))
    )
    noisy_images = (rendering.colour + rng.normal(0, 1.5, (128, 128, 3)) for rendering in renderings)
    images = np.array([np.clip(image, 0, 255).astype(np.uint8) for image in noisy_images])
    return Dataset(images, instances, azimuths_deg), [rendering.mask * np.uint8(255) for rendering in renderings]


def create_datasets(instance_count):
    """Return the training set, the queries, and the images of the first queries with clutter added."""
    rng = np.random.default_rng(0)
    meshes = create_meshes(instance_count, rng)
    query_instances = np.sort(rng.integers(instance_count, size=QUERY_COUNT))
    query_azimuths_deg = rng.uniform(0, 360, QUERY_COUNT)
    training, _ = render_dataset(meshes, *create_labels(instance_count, VIEWS_PER_OBJECT), rng)
    queries, masks = render_dataset(meshes, query_instances, query_azimuths_deg, rng)
    order = rng.permutation(QUERY_COUNT)
    cluttered = [augment_crop(queries.images[row], masks[row], 1, rng, 0)[0] for row in order[:SINGLE_QUERY_COUNT]]
    return training, Dataset._make(column[order] for column in queries), np.array(cluttered)


def read_datasets(data):
    """As `create_datasets`."""
    rng, views = np.random.default_rng(0), viewfold.read_views(data)
    images = np.array([resize_image(read_object_image(view), 128, 128) for view in views])
    instances = np.unique([view.instance for view in views], return_inverse=True)[1]
    azimuths_deg = np.array([view.azimuth_deg for view in views])
    order = np.lexsort((azimuths_deg, instances))
    training, queries = (
        Dataset(images[rows], instances[rows], azimuths_deg[rows])
        for rows in (order[::2], rng.permutation(order[1::2]))
    )
    cluttered = [
        augment_crop(each, segment_backdrop(each), 1, rng, 0)[0] for each in queries.images[:SINGLE_QUERY_COUNT]
    ]
    return training, queries, np.array(cluttered)


@cache
def load_dinov2():
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()


def embed_images(images):
    """Return DINOv2-small's normalised class tokens at 112 px, in float32."""
    pixels = (np.array([cv2.resize(image, (112, 112)) for image in images]) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    with torch.inference_mode():
        batches = torch.from_numpy(pixels.astype(np.float32)).permute(0, 3, 1, 2).split(32)
        tokens = torch.cat([load_dinov2()(pixel_values=batch).pooler_output for batch in batches])
    return torch.nn.functional.normalize(tokens).numpy()


def search_index(index, training, descriptors):
    nearest = index.search(descriptors, 1)[1][:, 0]
    return training.instances[nearest], training.azimuths_deg[nearest]


def search_method(method, descriptors):
    hypotheses = method.estimate(descriptors)
    return hypotheses.captures, CIRCLE.to_angles(hypotheses.poses)[:, 0]


def predict_images(model, images):
    if len(images) == 1:
        answers = [model.predict(images[0], closed_set=True)]
    else:
        answers = model.predict(images, closed_set=True)
    return [int(answer.instance) for answer in answers], [answer.azimuth_deg for answer in answers]


def measure_training(training, warm_up_images):
    """Return the model of all objects, the model to which the last object was added, and the DINOv2 embeddings."""
    rows = zip(*training, strict=True)
    views = [viewfold.View(image, str(instance), None, azimuth_deg) for image, instance, azimuth_deg in rows]
    viewfold.fit(views[:72]).predict(warm_up_images)  # Compiles the kernels.
    load_dinov2()
    embeddings, embed_s = time_after_pause(lambda: embed_images(training.images), 1)
    print(f"Training. DINOv2-small embeds an image in {1000 * embed_s / len(views):.1f} ms.")
    for view_count in sorted({min(1008, len(views)), len(views)}):
        model, fit_s = time_after_pause(partial(viewfold.fit, views[:view_count]), 2)
        speedup = embed_s * view_count / len(views) / fit_s
        print(f"  fit, {view_count} views: {fit_s:.2f} s, {speedup:.1f}x faster than embedding them")
    base_model = viewfold.fit(views[:-VIEWS_PER_OBJECT])
    extended_model, add_s = time_after_pause(lambda: viewfold.add(base_model, views[-VIEWS_PER_OBJECT:]), 2)
    base_count = len(base_model.label_map.instances)
    print(f"  add, 1 object to {base_count}: {add_s:.2f} s, {fit_s / add_s:.1f}x faster than a refit")
    return model, extended_model, embeddings


def measure_search(model, training, queries):
    gallery = model.describe(training.images)
    descriptors = model.describe(queries.images)
    flat_index = faiss.IndexFlatL2(model.dimension_count)
    flat_index.add(gallery)
    hnsw_index = faiss.IndexHNSWFlat(model.dimension_count, 32)
    hnsw_index.add(gallery)
    hma = viewfold.fit_descriptors(gallery, training.instances, azimuth_deg=training.azimuths_deg, method="hma")
    for title, inputs, is_single in (
        ("batched", descriptors, False),
        ("one at a time", descriptors[: 5 * SINGLE_QUERY_COUNT], True),
    ):
        table = Table(f"Search on the same descriptors, {title}", queries)
        table.measure_row("viewfold", partial(search_method, model.method), inputs, is_single)
        table.measure_row("Faiss flat", partial(search_index, flat_index, training), inputs, is_single, 3)
        table.measure_row(
            "Faiss HNSW (32 links, ef 16)", partial(search_index, hnsw_index, training), inputs, is_single
        )
        table.measure_row("Algorithm 1", partial(search_method, hma.method), inputs[:40], is_single, 1)


def measure_prediction(model, extended_model, embeddings, training, queries, cluttered_images):
    index = faiss.IndexFlatIP(embeddings.shape[1])
    index.add(embeddings)

    def predict_by_dinov2(images):
        return search_index(index, training, embed_images(images))

    for title, images, is_single in (
        ("batched", queries.images[:512], False),
        ("one at a time", queries.images[:SINGLE_QUERY_COUNT], True),
        ("in clutter, one at a time", cluttered_images, True),
    ):
        table = Table(f"A 128 px array to its answer, {title}", queries)
        table.measure_row("viewfold", partial(predict_images, model), images, is_single)
        table.measure_row("viewfold, after add", partial(predict_images, extended_model), images, is_single)
        table.measure_row("DINOv2-small at 112 px + Faiss", predict_by_dinov2, images, is_single, 1)


def measure_deep_features(images):
    """The bare network runs on tensors that are ready, at the descriptor's crop size."""
    views = [viewfold.View(image, str(index)) for index, image in enumerate(images[:2])]
    model = viewfold.fit(views, features="dinov2", method="nearest", device="cpu")
    batch = torch.randn(32, 3, Dinov2.size, Dinov2.size)

    def run_network(inputs):
        with torch.inference_mode():
            for _ in range(len(inputs) // len(batch)):
                load_dinov2()(pixel_values=batch)

    table = Table("The descriptor dinov2, batched")
    table.measure_row("the bare network", run_network, images, False, 2)
    table.measure_row("viewfold", model.describe, images, False, 2)


def measure_hog(images):
    reference_hog = partial(hog, orientations=9, pixels_per_cell=(8, 8), cells_per_block=(2, 2))
    for size, name, describe in (
        (64, "8x8x9 HOG", lambda crops: compute_single_scale_hog(crops, 8, 9)),
        (96, "the default descriptor", Hog()),
    ):
        crops = np.array([cv2.resize(image, (size, size)) for image in images])
        table = Table(f"HOG of a {size} px crop")
        table.measure_row(f"viewfold, {name}", describe, crops, True)
        table.measure_row("scikit-image, colour", lambda batch: reference_hog(batch[0], channel_axis=-1), crops, True)
        table.measure_row("scikit-image, grey", lambda batch: reference_hog(batch[0]), crops[..., 1].copy(), True)


def main(source="100"):
    training, queries, cluttered_images = create_datasets(int(source)) if source.isdecimal() else read_datasets(source)
    model, extended_model, embeddings = measure_training(training, cluttered_images)
    measure_search(model, training, queries)
    measure_prediction(model, extended_model, embeddings, training, queries, cluttered_images)
    measure_deep_features(queries.images[:128])
    measure_hog(queries.images[:200])


if __name__ == "__main__":
    main(*sys.argv[1:])
