"""Pascal VOC: an XML file for each image, with named boxes."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from viewfold.core.views import View
from viewfold.io.files import read_file, translate_read_errors
from viewfold.sources.annotations.objects import (
    MAX_BYTES,
    create_object_view,
    find_annotated_image,
    read_annotated_size,
    read_head,
)


def find_voc_files(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if b"<annotation" in (head := read_head(path)) and b"<filename" in head]


def read_voc(path: Path) -> list[View]:
    with translate_read_errors(path, "Pascal VOC annotations"):
        root = ElementTree.fromstring(read_file(path, MAX_BYTES, "check that it annotates one image"))
        name = root.findtext("filename", "")
        image = find_annotated_image(path, path.absolute().parent.parent / "JPEGImages" / name, path.parent / name)
        read_annotated_size(image, *(float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")))
        views = []
        for number, element in enumerate(root.iterfind("object"), 1):
            corners = [float(element.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")]
            points, origin = np.array(corners).reshape(2, 2), f"{path}, object {number}"
            views.append(create_object_view(image, element.findtext("name", ""), points, origin))
    return views
