"""Miniatures of the published data sets: rendered objects in each layout. Each writer returns the expected labels."""

import struct
from itertools import groupby, product

import numpy as np
from PIL import Image
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from tests.support.synthetic import render_image, render_object

CARS = ("sports car", "van", "pickup")
MUGS = ("red mug", "latte mug", "soup mug")
AZIMUTHS_DEG = range(0, 360, 45)
FULL_BOX = (0, 0, 96, 96)
WASHINGTON_ELEVATIONS_DEG = {"1": 30, "2": 45, "4": 60}


def write_file(path, content):
    """Write a dict as a MATLAB file, an array as an image, and text or bytes unchanged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        savemat(path, content)
    elif isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, compress_level=1)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def format_rows(*rows):
    return "".join(" ".join(map(str, np.ravel(row))) + " \n" for row in rows)


def render_mask(name, azimuth):
    return np.where(render_object(name, azimuth).depth > 0, np.uint8(255), np.uint8(0))


def compute_box(name, azimuth):
    left, top, right, bottom = Image.fromarray(render_mask(name, azimuth)).getbbox()
    return left, top, right - left, bottom - top


def render_depth_mm(name, azimuth, elevation=25):
    depth = render_object(name, azimuth, elevation).depth
    return np.rint(depth * 900 / depth.max()).astype(np.uint16)


def write_coil_20(root, step=1):
    for number, view in product((1, 2), range(72)):
        write_file(root / f"obj{number}__{view * step}.png", render_image(CARS[number], view // 3 * 15)[::4, ::4])
    return [{"instance": f"obj{number}", "azimuth_deg": 5 * view} for number, view in product((1, 2), range(72))]


def write_coil_100(root):
    return write_coil_20(root, step=5)


def write_eth_80(root):
    labels = []
    for pose, (azimuth, elevation) in {"022-090": (90, 67.5), "066-027": (27, 24), "090-112": (112.5, 0)}.items():
        write_file(root / "cup1" / f"cup1-{pose}.png", render_image("red mug", 0))
        write_file(root / "cup1" / "maps" / f"cup1-{pose}-map.png", render_mask("red mug", 0))
        labels.append({"instance": "cup1", "category": "cup", "azimuth_deg": azimuth, "elevation_deg": elevation})
    return labels


def write_epfl_cars(root):
    """Include irregular times, both directions, and frontal frames in the middle of the sequences."""
    times = np.array([0, 2, 3, 6, 8, 10, 11, 12, 13])
    front_frames = (1, 3, 5, 2)
    directions = (1, -1, 1, -1)
    header = format_rows((4, 96, 96), [9] * 4) + "tripod_seq_%02d_%03d.jpg\nbbox_%02d.txt\n"
    write_file(root / "tripod-seq.txt", header + format_rows([8] * 4, front_frames, directions))
    write_file(root / "times.txt", format_rows(*[times] * 4))
    labels = []
    for car, (name, front_frame, direction) in enumerate(zip((*CARS, "van"), front_frames, directions, strict=True), 1):
        azimuths = (direction * 30 * (times - times[front_frame - 1]) % 360).tolist()
        write_file(root / f"bbox_{car:02}.txt", format_rows(*(compute_box(name, azimuth) for azimuth in azimuths)))
        for frame, azimuth in enumerate(azimuths, 1):
            write_file(root / f"tripod_seq_{car:02}_{frame:03}.jpg", render_image(name, azimuth))
            labels.append({"instance": f"car{car:02}", "azimuth_deg": azimuth, "box": compute_box(name, azimuth)})
    return labels


def write_objects_3d(root):
    labels = []
    for (category, names), number in product({"bicycle": MUGS, "car": CARS}.items(), (1, 2, 3)):
        name = names[number - 1]
        directory = root / category / f"{category}_{number}"
        for angle, scale in [(1, 1), (1, 3), *((angle, 1) for angle in range(2, 9))]:
            stem = f"{category}_A{angle}_H1_S{scale}"
            azimuth = AZIMUTHS_DEG[angle - 1]
            write_file(directory / f"{stem}.bmp", render_image(name, azimuth)[:90])
            digits = np.where(render_mask(name, azimuth)[:90].T, "1", "0")
            write_file(directory / "mask" / f"{stem}.mask", "90 96 " + " ".join(digits.flat))
            left, top, width, height = compute_box(name, azimuth)
            box = left, top, width, min(height, 90 - top)
            labels.append({"instance": directory.name, "azimuth_deg": azimuth, "capture": f"H1_S{scale}", "box": box})
    return labels


def write_table_top(root):
    labels = []
    for (category, names), number in product({"mouse": CARS, "mug": MUGS}.items(), (1, 2)):
        name = names[number]
        instance = f"{category}_{number}"
        for angle, azimuth in enumerate(AZIMUTHS_DEG, 1):
            stem = f"{instance}_A{angle}_H1_S1"
            write_file(root / category / "images" / f"{stem}.jpg", render_image(name, azimuth))
            write_file(root / category / "masks" / f"{stem}-mask.png", render_mask(name, azimuth))
            labels.append({"instance": instance, "azimuth_deg": azimuth, "box": compute_box(name, azimuth)})
    return labels


def write_pascal_3d(root):
    """Add another class, a difficult car and a car without a viewpoint to each image. Labels in val are coarse."""
    labels = []
    bbox = [1, 1, 96, 96]
    for year, subset, roll in ((2008, "train", -3), (2009, "val", 0)):
        stems = [f"{year}_{azimuth:06}" for azimuth in AZIMUTHS_DEG]
        write_file(root / f"PASCAL/VOCdevkit/VOC2012/ImageSets/Main/{subset}.txt", format_rows(*stems))
        for stem, azimuth in zip(stems, AZIMUTHS_DEG, strict=True):
            fine = {"azimuth": azimuth, "elevation": 25, "theta": 3, "distance": 4}
            coarse = dict.fromkeys(fine, 0) | {"azimuth_coarse": azimuth, "elevation_coarse": 25}
            records = [
                ("person", bbox, [], 0),
                ("car", bbox, fine if subset == "train" else coarse, 0),
                ("car", bbox, fine, 1),
                ("car", bbox, [], 0),
            ]
            objects = np.array(records, [(name, object) for name in ("class", "bbox", "viewpoint", "difficult")])
            write_file(root / f"Annotations/car_pascal/{stem}.mat", {"record": {"objects": objects}})
            write_file(root / f"Images/car_pascal/{stem}.jpg", render_image("van", azimuth))
            labels.append({"azimuth_deg": azimuth, "roll_deg": roll, "capture": subset, "box": FULL_BOX})
    return labels


def write_pointing_04(root):
    for name in ("Person01/person01101-60+15", "Person01/person01246+0+0", "Front/personne01246+0+0"):
        write_file(root / f"{name}.jpg", render_image("van", 0))
        write_file(root / f"{name}.txt", f"{name}.jpg\n\nFace\n48\n48\n70\n80\n")
    common = {"instance": "person01", "box": FULL_BOX}
    return [
        common | {"azimuth_deg": 0, "elevation_deg": 0, "capture": "2"},
        common | {"azimuth_deg": 15, "elevation_deg": -60, "capture": "1"},
    ]


def encode_run_lengths(depth):
    runs = [list(run) for _, run in groupby([0, *depth.ravel().tolist()], bool)]
    runs[0].pop()
    content = struct.pack("<ii", *depth.shape[::-1])
    for empty, measured in zip(runs[::2], [*runs[1::2], []], strict=False):
        content += struct.pack(f"<ii{len(measured)}h", len(empty), len(measured), *measured)
    return content


def write_biwi(root):
    """Offset the colour camera so that the head shifts by 2 px. Write the poses of sequence 15 as text."""
    matrix = [[320, 0, 48], [0, 320, 48], [0, 0, 1]]
    centre = (0, 0, 260 * 320 / 96)
    labels = []
    for (sequence, person), name in zip({"01": "01", "03": "03", "15": "03"}.items(), CARS, strict=True):
        directory = root / "hpdb" / sequence
        write_file(directory / "depth.cal", format_rows(matrix, [0] * 4, np.eye(3), [0] * 3, (96, 96)))
        write_file(directory / "rgb.cal", format_rows(matrix, [0] * 4, np.eye(3), (2 * 260 / 96, 0, 0), (96, 96)))
        for frame, yaw in enumerate((-45, -15, 0, 30, 60)):
            stem = f"frame_{frame:05}"
            angles = (25, yaw, frame)
            write_file(directory / f"{stem}_rgb.png", np.roll(render_image(name, yaw % 360), 2, axis=1))
            write_file(directory / f"{stem}_depth.bin", encode_run_lengths(render_depth_mm(name, yaw % 360)))
            if sequence == "15":
                rotation = Rotation.from_euler("XYZ", angles, degrees=True).as_matrix()
                write_file(directory / f"{stem}_pose.txt", format_rows(rotation, centre))
            else:
                write_file(directory / f"{stem}_pose.bin", struct.pack("<6f", *centre, *angles))
            pose = {"azimuth_deg": yaw, "elevation_deg": 25, "roll_deg": frame}
            labels.append({"instance": f"person{person}", "capture": sequence, "box": FULL_BOX, **pose})
    return labels


def write_washington(root):
    """End each video with a frame that has no pose."""
    labels = []
    objects = {"coffee_mug": "red mug", "toy": "van"}
    for (category, name), (video, elevation) in product(objects.items(), WASHINGTON_ELEVATIONS_DEG.items()):
        instance = f"{category}_1"
        for frame, azimuth in enumerate(range(0, 361, 60), 1):
            prefix = f"{category}/{instance}/{instance}_{video}_{frame}"
            depth = render_depth_mm(name, azimuth % 360, elevation)
            write_file(root / f"{prefix}_crop.png", render_image(name, azimuth % 360, elevation))
            write_file(root / f"{prefix}_depthcrop.png", depth)
            write_file(root / f"{prefix}_maskcrop.png", np.where(depth > 0, np.uint8(255), np.uint8(0)))
            write_file(root / f"{prefix}_loc.txt", "273,193\n")
            if azimuth < 360:
                write_file(root / f"{prefix}_pose.txt", f"{azimuth}\n")
                geometry = {"azimuth_deg": azimuth, "elevation_deg": elevation, "intrinsics": (570.3, 570.3, 47, 47)}
                labels.append({"instance": instance, "category": category, "capture": video, **geometry})
    return labels


def write_washington_scenes(root):
    """Write frames with zero, one and two boxes."""
    dtype = [(name, object) for name in ("category", "instance", "top", "bottom", "left", "right")]
    records = [("cap", 4, 11, 50, 1, 30), ("soda_can", 1, 1, 96, 1, 96)]
    bboxes = np.empty(3, object)
    for frame in range(3):
        bboxes[frame] = np.array(records[:frame], dtype)
        write_file(root / f"desk/desk_1/desk_1_{frame + 1}.png", render_image("van", 0))
        write_file(root / f"desk/desk_1/desk_1_{frame + 1}_depth.png", render_depth_mm("van", 0))
    write_file(root / "desk/desk_1.mat", {"bboxes": bboxes})
    cap = {"instance": "cap_4", "category": "cap", "box": (0, 10, 30, 40)}
    return [cap, cap, {"instance": "soda_can_1", "category": "soda_can", "box": FULL_BOX}]


LAYOUT_BY_WRITER = {
    write_coil_20: "coil",
    write_coil_100: "coil",
    write_eth_80: "eth-80",
    write_epfl_cars: "epfl-cars",
    write_objects_3d: "3d-objects",
    write_table_top: "table-top",
    write_pascal_3d: "pascal3d",
    write_pointing_04: "pointing04",
    write_biwi: "biwi",
    write_washington: "washington",
    write_washington_scenes: "washington-scenes",
}
