"""Write small ROS bags. A message is a function of the bag's types and of a header's constructor."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore


def create_image(values, encoding, time_s=0, padding=0):
    rows = np.pad(np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1), ((0, 0), (0, padding)))
    fields = *values.shape[:2], encoding, int(values.dtype.byteorder == ">"), rows.shape[1], rows.ravel()
    return lambda types, create_header: types["sensor_msgs/msg/Image"](create_header(time_s), *fields)


def create_compressed(content, format_name):
    fields = format_name, np.frombuffer(content, np.uint8)
    return lambda types, create_header: types["sensor_msgs/msg/CompressedImage"](create_header(0), *fields)


def create_info(camera):
    def create_message(types, create_header):
        matrices = (
            np.array(camera.distortion),
            camera.matrix.ravel(),
            np.eye(3).ravel(),
            (camera.matrix @ np.eye(3, 4)).ravel(),
        )
        roi = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        return types["sensor_msgs/msg/CameraInfo"](
            create_header(0), *camera.size[::-1], "plumb_bob", *matrices, 0, 0, roi
        )

    return create_message


def write_bag(path, messages):
    """messages: the time of recording in seconds, the topic and the message. The name selects the kind of bag."""
    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)

    def create_header(time_s):
        stamp = store.types["builtin_interfaces/msg/Time"](*divmod(round(time_s * 1e9), 10**9))
        return store.types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "camera")

    plugin = rosbag2.StoragePlugin.MCAP if path.name == "mcap" else rosbag2.StoragePlugin.SQLITE3
    serialise, connections = store.serialize_ros1 if is_ros1 else store.serialize_cdr, {}
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        for time_s, topic, create_message in messages:
            message = create_message(store.types, create_header)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connections[topic], round(time_s * 1e9), serialise(message, message.__msgtype__))
    return path
