"""Time in-plane models beside OpenCV's rotated templates on each blob, refined by `findTransformECC`.

python benchmarks/in_plane.py
"""

import cv2
import numpy as np
from measurement import compute_azimuth_errors_deg, time_call
from scene_interfaces import measure_interfaces

import viewfold
from viewfold.imaging.conveyor import Laid, generate_flat_part, render_belt

CASES = (1, 8, 24), (1, 100, 24), (4, 8, 6), (4, 100, 6)  # The zoom from 640x480, and the counts of parts and frames.
ANGLES_DEG = np.arange(0, 360, 5)
CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-4
TEMPLATE_PX, WINDOW_PX = 32, 160  # The second is at 640x480.


class TemplatePeer:
    """All rotated templates are one matrix, which is far faster than a call of `matchTemplate` for each."""

    def __init__(self, photos, zoom):
        self.side = WINDOW_PX * zoom
        self.templates, rows = [], []
        for photo in photos:
            grey, [centroid] = self.find_blobs(photo)
            self.templates.append(self.crop_blob(grey, centroid))
            small = cv2.resize(self.templates[-1], (2 * TEMPLATE_PX,) * 2, interpolation=cv2.INTER_AREA)
            for angle_deg in ANGLES_DEG.tolist():
                matrix = cv2.getRotationMatrix2D((TEMPLATE_PX - 0.5,) * 2, -angle_deg, 1)
                rows.append(self.describe(cv2.warpAffine(small, matrix, small.shape, borderMode=cv2.BORDER_REPLICATE)))
        self.rows = np.array(rows)

    def find_blobs(self, image):
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        mask = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)[1]
        centroids = []
        for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            left, top, width, height = cv2.boundingRect(contour)
            if min(width, height) > self.side / 8:
                moments = cv2.moments(mask[top : top + height, left : left + width])
                centroids.append((left + moments["m10"] / moments["m00"], top + moments["m01"] / moments["m00"]))
        return grey, centroids

    def crop_blob(self, grey, centroid):
        return cv2.getRectSubPix(grey, (self.side, self.side), centroid, patchType=cv2.CV_32F)

    def describe(self, crop):
        vector = cv2.resize(crop, (TEMPLATE_PX, TEMPLATE_PX), interpolation=cv2.INTER_AREA).ravel()
        return (vector - vector.mean()) / np.linalg.norm(vector - vector.mean())

    def find(self, image):
        """Return the name, the angle and the centroid of each part."""
        grey, centroids = self.find_blobs(image)
        crops = [self.crop_blob(grey, centroid) for centroid in centroids]
        correlations = np.array(list(map(self.describe, crops))) @ self.rows.T
        found, centre = [], np.full(2, (self.side - 1) / 2)
        for crop, centroid, row in zip(crops, centroids, correlations, strict=True):
            if row.max() < 0.95:
                continue
            index, angle = divmod(int(row.argmax()), len(ANGLES_DEG))
            # ECC's Euclidean model holds only within 90 degrees, so whole quarter turns are undone first.
            turn_count = round(ANGLES_DEG[angle] / 90)
            warp = cv2.getRotationMatrix2D(centre.tolist(), 90.0 * turn_count - ANGLES_DEG[angle], 1).astype(np.float32)
            upright = np.ascontiguousarray(np.rot90(crop, turn_count))
            try:
                correlation, warp = cv2.findTransformECC(
                    self.templates[index], upright, warp, cv2.MOTION_EUCLIDEAN, CRITERIA
                )
            except cv2.error:  # It diverged.
                continue
            if correlation > 0.97:
                offset = complex(*(warp @ (*centre, 1) - centre)) * 1j**turn_count
                angle_deg = np.degrees(np.arctan2(warp[1, 0], warp[0, 0])) + 90 * turn_count
                found.append((str(index), angle_deg, np.add(centroid, (offset.real, offset.imag))))
        return found


def render_frame(parts, zoom, rng):
    """Return a frame with four trained parts, an untrained and a face-down one, and the trained ones' poses."""
    indices = rng.integers(len(parts), size=5)
    shown = [*(parts[index] for index in indices[:4]), generate_flat_part(rng), parts[indices[4]][:, ::-1].copy()]
    cells = rng.permutation(6)
    centres = np.column_stack([107 + cells % 3 * 213, 120 + cells // 3 * 240]) + rng.uniform(-20, 20, (6, 2))
    laid = list(map(Laid, shown, centres, rng.uniform(0, 360, 6), strict=True))
    truths = [
        (str(i), each.angle_deg, (each.centre_px + 0.5) * zoom - 0.5)
        for i, each in zip(indices, laid[:4], strict=False)
    ]
    return render_belt(laid, rng, zoom, unevenness=0.3), truths


def format_accuracy(frame_results, scenes):
    errors, named_count = [], sum(map(len, frame_results))
    for results, (_, truths) in zip(frame_results, scenes, strict=True):
        for name, angle_deg, position in results:
            for true_name, true_deg, true_position in truths:
                if name == true_name and (distance_px := np.linalg.norm(position - true_position)) < 10:
                    errors.append((compute_azimuth_errors_deg(angle_deg, true_deg), distance_px))
    missed, false = 1 - len(errors) / (4 * len(scenes)), 1 - len(errors) / max(named_count, 1)
    mean_deg, mean_px = np.mean(errors, axis=0)
    return f"missed {missed:5.1%}   false {false:5.1%}   {mean_deg:.3f}°   {mean_px:.3f} px"


def measure_case(zoom, part_count, frame_count):
    rng = np.random.default_rng(0)
    parts = [generate_flat_part(rng) for _ in range(part_count)]
    # Each photo shows only the part's surroundings, which keeps 100 of them small.
    crop = np.s_[140 * zoom : 340 * zoom, 220 * zoom : 420 * zoom]
    photos = [render_belt([Laid(part, (320, 240))], rng, zoom)[crop].copy() for part in parts]
    views = [viewfold.View(photo, str(index)) for index, photo in enumerate(photos)]
    model = viewfold.fit(views, in_plane=True)
    scene = viewfold.Scene(model, keep_tracks=False)

    def find_parts(image):
        return [(each.instance, each.azimuth_deg, each.position_px) for each in scene.update(image) if each.instance]

    scenes = [render_frame(parts, zoom, rng) for _ in range(frame_count)]
    print(f"{640 * zoom}x{480 * zoom}, {part_count} parts")
    for name, find in {"viewfold": find_parts, "OpenCV templates and ECC": TemplatePeer(photos, zoom).find}.items():
        results, duration_s = time_call(lambda find=find: [find(image) for image, _ in scenes], 3)
        print(f"  {name:26}{1000 * duration_s / frame_count:8.1f} ms   {format_accuracy(results, scenes)}")
    if part_count == 8:
        measure_interfaces("The same parts", model, [image for image, _ in scenes] * 4)


if __name__ == "__main__":
    for case in CASES:
        measure_case(*case)
