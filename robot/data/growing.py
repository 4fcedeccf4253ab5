"""The files of an open episode: one that the dataset already counts while it is still being recorded.

Its video is a fragmented MP4 that grows at its end. Its table continues in parts, named so that they sort
after the first file, which is how LeRobot joins them. So a save costs the same however long the episode is.
When the episode is closed, each is rewritten once as an ordinary file.
"""

import io
import os
import struct
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from policyloop.robot.data import tables
from policyloop.robot.data.columns import DONE
from policyloop.robot.data.cutting import cut
from policyloop.robot.data.video import Clip, Encoder
from policyloop.robot.files import write_atomically
from policyloop.robot.spec import Camera, Image

_BOX_HEADER = struct.Struct(">I4s")
_PADDING_TO_THE_END = _BOX_HEADER.pack(0, b"free")
_ONE_FRAGMENT = {
    "movflags": "empty_moov+default_base_moof+frag_custom+frag_discont+skip_trailer",
    "avoid_negative_ts": "disabled",  # Otherwise every fragment would start at time 0.
}


class GrowingVideo(Encoder):
    """A video that holds every frame up to the last `save`, and plays at every instant."""

    def __init__(self, path: Path, camera: Camera, fps: int, crf: int | None) -> None:
        self._path, self._buffer, self._saved = path, io.BytesIO(), 0
        super().__init__(self._buffer, camera, fps, crf, _ONE_FRAGMENT)

    def add(self, image: Image) -> None:
        if self._buffer.closed:
            self._buffer = io.BytesIO()
            self._open(self._buffer)
        super().add(image)

    def save(self) -> None:
        if self._buffer.closed:
            return
        self.finish()  # Only an encoder that ends gives up all of its frames.
        with self._buffer:
            content = self._buffer.getvalue()
        if self._saved:
            _append(self._path, _fragments(content))
        else:
            write_atomically(self._path, content)
        self._saved = len(self.repeats)

    def publish(self) -> None:
        self.save()
        cut(Clip(self._path, 0.0, self._saved, self._fps), self._path)

    def discard(self) -> None:
        """Forget the frames since the last save."""
        self._container.close()


def _fragments(content: bytes) -> bytes:
    """A fragmented MP4 without the boxes that open the file."""
    start = 0
    while (box := _BOX_HEADER.unpack_from(content, start))[1] != b"moof":
        start += box[0]
    return content[start:]


def _append(path: Path, fragments: bytes) -> None:
    """Half a fragment would spoil the file, so it passes for padding until all of it is on disk."""
    header, end = fragments[: _BOX_HEADER.size], path.stat().st_size
    try:
        with path.open("r+b") as file:
            for data in (_PADDING_TO_THE_END + fragments[len(header) :], header):
                file.seek(end)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write names no file.
        raise


def part_of(table: Path, number: int) -> Path:
    """Part 0 is the episode's own file."""
    return table.with_stem(f"{table.stem}_{number:07d}") if number else table


def remove_parts(table: Path) -> None:
    """Delete all but the episode's own file, drafts included. The last goes first, to leave no gap."""
    for path in sorted(table.parent.glob(f"{table.stem}_*"), reverse=True):
        path.unlink()


def read_parts(table: Path, episode: int, length: int) -> pa.Table:
    """The first `length` rows. A save that was cut short may have written more."""
    parts, rows, numbers = [], 0, count()
    while rows < length:
        parts.append(tables.read_table(part_of(table, next(numbers)), episode))
        rows += len(parts[-1])
    with tables.reading(table):
        return pa.concat_tables(parts).slice(0, length).combine_chunks()


def ended(table: pa.Table) -> pa.Table:
    """An open episode's rows, with the last one marked as its end."""
    is_last = np.arange(len(table)) == len(table) - 1
    return table.set_column(table.column_names.index(DONE), DONE, pa.array(is_last))
