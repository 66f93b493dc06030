"""The work plane of a fixed camera."""

from viewfold.core.errors import InputError
from viewfold.core.views import add_origin
from viewfold.detection.learned.detector import require_colour
from viewfold.inspection.board import Calibration, calibrate_board
from viewfold.io.frames import read_frame
from viewfold.pipeline.queries import Query, convert_to_frame_view


def calibrate_plane(photo: Query, square_mm: float) -> Calibration:
    """Find a chessboard that lies on the plane. Pass the result's `plane` as a scene's `homography`.

    If `photo` is a View with lens distortion, the scene's frames must have the same intrinsics.
    """
    view = convert_to_frame_view(photo)
    try:
        frame = read_frame(view)
        return calibrate_board(require_colour(frame), square_mm, frame.intrinsics)
    except InputError as error:
        raise add_origin(error, view) from error
