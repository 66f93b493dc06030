"""Read the files in a request body as a view. The library decodes them, as it does files on disk."""

import io
from contextlib import suppress
from typing import NamedTuple

import simplejpeg
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from viewfold.core.arrays import Pixels
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.core.views import EncodedFile, View
from viewfold.io.image_files import FORMATS, open_image, read_image_size
from viewfold.io.point_clouds import CLOUD_SUFFIXES
from viewfold.server.access import Limits
from viewfold.server.schemas import Options, PredictOptions
from viewfold.sources.directories import is_depth

_FORM_FIELDS = ("image", "depth")
_FORM_REMEDY = 'send files named "image" or "depth", and options in the query string'
_JPEG_START_MARKER = b"\xff\xd8"
_EXIF_OR_XMP_MARKER = b"\xff\xe1"
# The readers of these formats are selected by the file's name, which an upload may lack.
_SUFFIXES_BY_SIGNATURE = {
    b"\x93NUMPY": ".npy",
    b"ply\n": ".ply",
    b"ply\r": ".ply",
    b"# .PCD": ".pcd",
    b"VERSION": ".pcd",
}

# The OpenAPI descriptions of what `Upload.from_request` reads, which FastAPI cannot infer.
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"multipart/form-data": {"schema": {"type": "object", "properties": dict.fromkeys(_FORM_FIELDS, _BINARY)}}}
FORM_BODY = {"requestBody": {"required": True, "content": _FORM}}
IMAGE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _BINARY}, **_FORM}}}


class Upload(NamedTuple):
    body: bytes | None = None  # Colour or depth. None for a form.
    image: EncodedFile | None = None
    depth: EncodedFile | None = None
    filename: str | None = None

    @classmethod
    async def from_request(cls, request: Request) -> Upload:
        """Read the files of a multipart form. Any other body is the file itself."""
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return cls(await request.body())
        files = {}
        filenames = {}
        try:
            async with request.form(max_files=8, max_fields=8) as form:
                for field, part in form.multi_items():
                    if field in _FORM_FIELDS and not isinstance(part, UploadFile):
                        raise HTTPException(400, f"the form's {field} is text; send a file (curl: {field}=@PATH).")
                    if not isinstance(part, UploadFile) or field not in _FORM_FIELDS or field in files:
                        raise HTTPException(400, f"the form's field {field[:40]!r} is unexpected; {_FORM_REMEDY}.")
                    files[field] = _create_file(await part.read(), part.filename or f"the {field}")
                    filenames[field] = part.filename
        except (FormParserError, UnicodeError) as error:
            raise HTTPException(400, "the form is malformed; send it again.") from error
        if not files:
            raise HTTPException(400, f"the form contains no file; {_FORM_REMEDY}.")
        return cls(None, files.get("image"), files.get("depth"), filenames.get("image") or filenames.get("depth"))

    def to_view(self, options: Options, limits: Limits, model_reads_depth: bool) -> View:
        if options.distortion and not options.intrinsics:
            raise HTTPException(422, "the option 'distortion' needs 'intrinsics'; give both.")
        image, depth = self.image, self.depth
        if self.body is not None:
            file = _create_file(self.body, options.name or "the image")
            is_depth_file = _has_depth_name(file) or (model_reads_depth and _has_one_wide_channel(file))
            image, depth = (None, file) if is_depth_file else (file, None)
        if depth:
            _check_pixel_count(depth, limits)
        return View(
            image and _prepare_image(image, limits),
            box=options.box if isinstance(options, PredictOptions) else None,
            given_as=options.name or self.filename,
            depth=depth,
            depth_scale=options.depth_scale,
            intrinsics=options.intrinsics and Camera(*options.intrinsics, options.distortion or ()),
        )


def get_status_code(message: str) -> int:
    """Return the HTTP status for an `InputError`, of which a batch keeps only the message."""
    if ": is not an image" in message:
        return 415
    return 413 if ": is over the limit of" in message else 422


def _create_file(content: bytes, name: str) -> EncodedFile:
    suffix = next((each for signature, each in _SUFFIXES_BY_SIGNATURE.items() if content.startswith(signature)), "")
    return EncodedFile(content, name if name.lower().endswith(suffix) else name + suffix)


def _has_depth_name(file: EncodedFile) -> bool:
    # The order matters: given a .ply name, `is_depth` would open that path on this machine.
    return file.name.lower().endswith(CLOUD_SUFFIXES) or is_depth(file.name)


def _has_one_wide_channel(file: EncodedFile) -> bool:
    """Return whether it is an image of 16-bit or 32-bit integers, or of floats. Read only the header."""
    with suppress(Exception):  # Pillow raises many types. An unreadable file gets its error when it is decoded.
        return open_image(io.BytesIO(file.content), FORMATS).mode.startswith(("I", "F"))
    return False


def _prepare_image(file: EncodedFile, limits: Limits) -> Pixels | EncodedFile:
    """For throughput, simplejpeg decodes an intact, untagged JPEG, to the same pixels as the library's reader."""
    if file.content.startswith(_JPEG_START_MARKER) and _EXIF_OR_XMP_MARKER not in file.content:
        with suppress(ValueError, KeyError):
            height, width, colour_space, _ = simplejpeg.decode_jpeg_header(file.content)
            if colour_space in ("YCbCr", "Gray") and width * height <= limits.megapixels * 1e6:
                return simplejpeg.decode_jpeg(file.content)
    _check_pixel_count(file, limits)
    return file


def _check_pixel_count(file: EncodedFile, limits: Limits) -> None:
    try:
        width, height = read_image_size(file)
    except InputError:  # An array or a cloud, which has its reader's limits; or a file that its reader will reject.
        return
    if width * height > limits.megapixels * 1e6:
        raise HTTPException(413, f"{file.name}: is over the limit of {limits.megapixels:g} megapixels; scale it down.")
