"""The commands that only in-plane models need: `calibrate` and `reference`."""

from pathlib import Path

import viewfold
from viewfold.cli.console import print_line
from viewfold.cli.options import CameraOptions, EditOutput, ModelPath, Output
from viewfold.core.errors import InputError
from viewfold.io.matrices import write_matrix


def calibrate(photo: Path, /, *, square_mm: float, output: Output, options: CameraOptions = CameraOptions()) -> None:
    """Compute the homography from pixels to the work plane, from one photo of a chessboard on it.

    Args:
        photo: From the fixed camera. Raise the board to the height of the parts' tops.
        square_mm: The side of one square.
        output: A new text file, for scene --homography. If you give --camera here, give it there too.
    """
    if output.exists():
        raise InputError(f"{output}: exists already; delete it, or choose another name.")
    result = viewfold.calibrate_plane(viewfold.View(photo, intrinsics=options.load_camera()), square_mm)
    write_matrix(output, result.plane.matrix, result.plane.size)
    columns, rows = result.corner_counts
    print_line(f"Found {columns}x{rows} inner corners, within {result.error_mm:.3f} mm (RMS) of one plane.")
    print_line(f"The origin is the top left one, with x to the right and y down. Saved {output}.")


def reference(
    model: ModelPath, name: str, x: float | None = None, y: float | None = None, /, *, output: EditOutput = None
) -> None:
    """Set the point of a flat part whose position is answered. Without X and Y, it is the centroid again.

    Args:
        name: An instance, or INSTANCE@CAPTURE for one of its faces.
        x: The point's column in the part's training photo, where the first pixel's centre is 0.
        y: Its row.
    """
    pixel = None if x is None and y is None else (x, y)
    viewfold.edit(model, lambda original: viewfold.set_reference_point(original, name, pixel), output=output)  # type: ignore[arg-type]
    print_line(f"Saved {output or model}.")
