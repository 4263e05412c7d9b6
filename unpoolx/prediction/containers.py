"""Opens a video file, and tells whether it holds all that its header says.

Sizes in bytes and indices are exact. Durations are not, as a last frame may be shown for any time,
so they decide only where the size is unknown, or where a stretch of the file gave no packets.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from unpoolx.data.images import naming_faults
from unpoolx.errors import UserError

CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv"  # no playlist: it opens other files
SLACK = 0.5  # seconds by which the packets may end before the header says
INDEX_BYTES, PADDING_BYTES = 32, 4096  # that may follow the last packet: for each one, and in all
SEGMENT = bytes.fromhex("18538067")  # Matroska's, which holds all but the file's first bytes
FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # ASF's


@contextmanager
def opened(path: Path, **options: str) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream. Any fault in reading them becomes a `UserError`."""
    # Before 19, PyAV takes a title that is not UTF-8 for an error.
    lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    options["format_whitelist"] = CONTAINERS
    with (
        naming_faults(path, (av.FFmpegError,)),
        path.open("rb") as file,
        av.open(file, "r", container_options=options, **lenient) as source,
    ):
        stream = source.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise UserError(f"{path} is damaged, or has no video track that FFmpeg decodes.")
        yield source, stream


def require_whole(path: Path) -> None:
    """It reads the packets and decodes none, so it takes a small part of a prediction's time."""
    if not path.is_file():  # a pipe can be read only once
        return
    with naming_faults(path), path.open("rb") as file:
        options = {"flv_full_metadata": "1"} if file.read(3) == b"FLV" else {}  # for its size
    with opened(path, **options) as (source, stream):
        kind, size = source.format.name.partition(",")[0], path.stat().st_size
        stated = _stated_size(path, kind, source)
        if stated and size < stated:
            raise EOFError(f"it ends after {size:,} of {stated:,} bytes")

        listed = 0
        if kind in ("mov", "avi"):  # the others index key frames at most
            listed = sum(entry.size > 0 for entry in stream.index_entries)
        length = _stated_seconds(kind, source, stream, is_finished=bool(stated))
        packets, frames, end, reached = 0, 0, 0.0, 0
        for packet in source.demux():
            if packet.size:
                packets += 1
                frames += packet.stream_index == stream.index and not packet.is_corrupt
                reached = max(reached, (packet.pos or 0) + packet.size)
                ticks = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
                end = max(end, ticks * float(packet.time_base))
        if frames < listed:
            raise EOFError(f"it ends after {frames:,} of {listed:,} frames")

        # A download that stopped may leave a file of its full size, with zeros in the rest.
        has_gap = size - reached > INDEX_BYTES * (packets + stream.frames) + PADDING_BYTES
        slack = max(SLACK, 2 * end / max(frames, 1))
        if (has_gap or not stated) and end < length - slack:
            raise EOFError(f"it ends after {end:.1f} s of {length:.1f}")


def _stated_size(path: Path, kind: str, source: Any) -> int:
    """The file's bytes by its header. It is 0 if none are stated, as in a recorded live stream."""
    with path.open("rb") as file:
        start = file.read(4096)
        if kind == "avi":  # a chain of RIFF chunks, of about 1 GB each
            end, head = 0, start[:8]
            while head.startswith(b"RIFF") and head[4:] not in (b"\0" * 4, b"\xff" * 4):
                end += end % 2 + 8 + int.from_bytes(head[4:], "little")
                file.seek(end + end % 2)
                head = file.read(8)
            return end
    if kind == "matroska" and (at := start.find(SEGMENT) + 4) >= 4:
        width = 9 - start[at].bit_length()  # leading zeros give the number of its bytes
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(start[at : at + width], "big") & unknown
        return 0 if size in (0, unknown) else at + width + size
    if kind == "asf" and (at := start.find(FILE_PROPERTIES)) >= 0:
        is_broadcast = int.from_bytes(start[at + 88 : at + 92], "little") & 1
        return 0 if is_broadcast else int.from_bytes(start[at + 40 : at + 48], "little")
    if kind == "flv" and re.fullmatch("[0-9]+", size_text := source.metadata.get("filesize", "")):
        return int(size_text)
    return 0


def _stated_seconds(kind: str, source: Any, stream: Any, is_finished: bool) -> float:
    """By the header, or 0. FFmpeg's estimates, which it gives in the same fields, are left out."""
    if kind in ("matroska", "flv"):  # their tracks have a duration only where it is estimated
        return 0 if stream.duration else (source.duration or 0) / av.time_base
    if kind == "mov" or is_finished:
        ticks = stream.frames if kind == "avi" else stream.duration
        return (ticks or 0) * float(stream.time_base)
    return 0
