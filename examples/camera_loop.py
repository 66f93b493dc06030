"""Enrol two objects by their ids, then recognise them live. Rendered frames replace a real camera."""

import viewfold
from viewfold.imaging.shapes import demo_objects
from viewfold.imaging.table_frames import Placed, render_table


def read_frames(azimuths_deg):
    """Yield your own frames here: RGB, and depth that is registered to it, in millimetres or float metres."""
    meshes = {shape.instance: shape.mesh for shape in demo_objects()}
    objects = [Placed(meshes["red mug"], (0.1, -0.15, 0)), Placed(meshes["round teapot"], (-0.1, 0.12, 0), 90)]
    for azimuth_deg in azimuths_deg:
        frame = render_table(objects, azimuth_deg=azimuth_deg)
        yield viewfold.View(frame.colour, depth=frame.depth_m, intrinsics=frame.intrinsics)


table = viewfold.Tabletop(split_touching=False)  # The objects do not touch; this keeps the spout on the teapot.
left, right = sorted(table.segment(next(read_frames([-30]))), key=lambda segment: segment.position_m[0])
views = viewfold.enrol(read_frames(range(-30, 31, 6)), {left.track_id: "mug", right.track_id: "teapot"}, table=table)
model = viewfold.fit(views)

for frame in read_frames(range(27, 0, -6)):
    for answer in table.recognise(model, frame):
        print(answer.track_id, answer, "at {:.3f} {:.3f} {:.3f} m".format(*answer.position_m))
