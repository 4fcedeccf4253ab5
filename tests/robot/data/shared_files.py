"""A dataset as LeRobot lays one out: several episodes in each file, and nothing of policyloop's."""

import json

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from policyloop.robot.data import tables

KEY = "observation.images.front"
LENGTHS = (7, 6, 5)
STARTS = (0, 7, 13)
FPS = 10


def colour(frame):
    return np.full((64, 64, 3), (20 + 12 * frame, 100, 200), np.uint8)


def write_shared_files(root, codec="h264", keyframes=STARTS):
    """Frame i has the action [i, -i], and `colour(i)` both in a video and in the table."""
    path = root / f"videos/{KEY}/chunk-000/file-000.mp4"
    path.parent.mkdir(parents=True)
    options = {"x264-params": "bframes=2:b-adapt=0:scenecut=0", "forced-idr": "1"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FPS, options if codec == "h264" else {"g": "2", "preset": "12"})
        stream.width = stream.height = 64
        for number in range(sum(LENGTHS)):
            frame = av.VideoFrame.from_ndarray(colour(number), format="rgb24")
            if codec == "h264" and number in keyframes:
                frame.pict_type = av.video.frame.PictureType.I
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))

    index, episode = np.arange(sum(LENGTHS)), np.repeat(range(3), LENGTHS)
    frame_index = index - np.repeat(STARTS, LENGTHS)
    numbers = {"index": index, "episode_index": episode, "task_index": episode, "frame_index": frame_index}
    numbers["timestamp"] = np.float32(frame_index / FPS)
    pngs = [cv2.imencode(".png", colour(i)[..., ::-1])[1].tobytes() for i in index]
    others = {
        "action": pa.array([[i, -i] for i in index], pa.list_(pa.float32(), 2)),
        "observation.images.still": [{"bytes": png, "path": "unused.png"} for png in pngs],
    }
    (root / "data/chunk-000").mkdir(parents=True)
    pq.write_table(pa.table(numbers | others), root / "data/chunk-000/file-000.parquet")
    place = {
        f"{prefix}/{name}_index": 0 for prefix in ("data", f"videos/{KEY}") for name in ("chunk", "file")
    }
    rows = [
        {"episode_index": i, "length": LENGTHS[i], "tasks": [f"task {i}"], "operator": f"shift {i}", **place}
        | {f"videos/{KEY}/from_timestamp": STARTS[i] / FPS}
        for i in range(3)
    ]
    tables.write_rows(root / "meta/episodes/chunk-000/file-000.parquet", rows)
    tables.write_tasks(root / "meta/tasks.parquet", [f"task {i}" for i in range(3)])
    features = {key: {"dtype": values.dtype.name, "shape": [1]} for key, values in numbers.items()}
    features["action"] = {"dtype": "float32", "shape": [2], "names": ["pan.pos", "gripper.pos"]}
    features[KEY] = {"dtype": "video", "shape": [64, 64, 3], "info": {"video.codec": codec}}
    features["observation.images.still"] = {"dtype": "image", "shape": [64, 64, 3]}
    info = {"codebase_version": "v3.0", "fps": FPS, "total_episodes": 3, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root
