"""A video gives a folder with each frame's mask, and an overlay video with the same timing."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image, ImageOps
from torch import Tensor

from unpoolx.data.formats.page import Page
from unpoolx.data.images import MAX_PIXELS, upright
from unpoolx.errors import UserError
from unpoolx.files import Author
from unpoolx.messages import log, progress
from unpoolx.prediction import containers
from unpoolx.prediction.outputs import SIGNATURE, frame_path, frames_in, write_png
from unpoolx.prediction.renderer import MAIN, OVERLAYS, UNCERTAINTY
from unpoolx.prediction.writer import Sink, Targets, Writer

FRAME_FOLDERS = (MAIN, UNCERTAINTY)  # which hold a file for each frame
TICK = Fraction(1, 90_000)  # seconds, in an overlay's time stamps
BT709 = 1  # FFmpeg's number for that matrix, and for its primaries and transfer curve


class Video(Writer):
    noun, is_series = "video", True

    rate, aspect = Fraction(25), Fraction(1)  # frames a second, and a pixel's width over its height
    frames, seconds = 0, 0.0  # how many are read, and when the last of them is shown
    keeps_part = False  # whether the frames before any damage are written
    damage: UserError | None = None  # that ended the frames early

    def suffix(self, folder: str) -> str:
        return ".mp4" if folder == OVERLAYS else ""

    def claims(self, targets: Targets) -> list[Path]:
        files = [path for folder, path in targets.items() if folder not in FRAME_FOLDERS]
        for path in (path for folder, path in targets.items() if folder in FRAME_FOLDERS):
            files += frames_in(path) or [frame_path(path, 0)]
        return files

    def sink(self, folder: str, path: Path) -> AbstractContextManager[Sink]:
        return self._encoder(path) if folder == OVERLAYS else _numbered_pngs(self.author, path)

    def write(self, targets: Targets) -> None:
        start = time.monotonic()
        self.keeps_part = not any(map(Path.exists, self.claims(targets)))  # it replaces nothing
        super().write(targets)
        if self.damage:
            raise UserError(f"{self.damage} Its first {self.frames:,} frames were predicted.")
        speed = self.frames / (time.monotonic() - start)
        log.info(
            f"{self.file}: {self.frames:,} frames at {speed:.1f} frames/s. The video plays at "
            f"{float(self.rate):.4g}."
        )

    def images(self) -> Iterator[Tensor]:
        try:
            containers.require_whole(self.file)
        except UserError as error:
            if not self.keeps_part:
                raise
            self.damage = error
        try:
            with containers.opened(self.file) as (source, stream):
                for page in self._pages(source, stream):
                    yield self.renderer.reader.fit(page, self.file)
        except UserError as error:
            if not (self.frames and self.keeps_part):
                raise
            self.damage = self.damage or error

    def _pages(self, source: Any, stream: Any) -> Iterator[Page]:
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        self.rate = _fraction(stream.average_rate or stream.guessed_rate or self.rate)
        turned, first = 1, 0.0
        total = stream.frames or round((source.duration or 0) / av.time_base * self.rate) or None
        for frame in progress(source.decode(stream), "frame", total):
            if not self.frames:
                turned, first = _orientation(frame), frame.time or 0.0
                aspect = _fraction(stream.sample_aspect_ratio or self.aspect)
                self.aspect = 1 / aspect if turned > 4 else aspect
            elif frame.time is not None and frame.time - first > self.seconds:
                self.seconds = frame.time - first
            else:  # no time stamps, or they start anew
                self.seconds += 1 / self.rate
            is_deep = max(each.bits for each in frame.format.components) > 8
            layout = (
                "rgb48le" if is_deep and self.renderer.reader.bands.dtype != "uint8" else "rgb24"
            )
            yield Page(upright(frame.to_ndarray(format=layout), turned))
            self.frames += 1
        if not self.frames:
            raise EOFError("it has no frames")

    @contextmanager
    def _encoder(self, path: Path) -> Iterator[Sink]:
        """H.264 in 4:2:0, which every player takes, and whose sides must be even."""
        last = -1

        def add(picture: Image.Image) -> None:
            nonlocal last
            size = (picture.width + picture.width % 2, picture.height + picture.height % 2)
            if last < 0:
                codec.width, codec.height = size
            picture = ImageOps.expand(
                picture, (0, 0, picture.width % 2, picture.height % 2), "white"
            )
            picture = ImageOps.pad(picture, (codec.width, codec.height))  # if the size changes
            frame = av.VideoFrame.from_ndarray(np.asarray(picture)).reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            last = max(round(self.seconds / TICK), last + 1)
            frame.pts, frame.time_base = last, TICK
            output.mux(stream.encode(frame))

        with self.author.replacing(path) as file, av.open(file, "w", "mp4") as output:
            output.metadata["comment"] = SIGNATURE
            options = {"preset": "veryfast", "crf": "20"}
            stream: Any = output.add_stream("libx264", self.rate.limit_denominator(1001), options)
            codec = stream.codec_context
            codec.time_base, codec.sample_aspect_ratio, codec.pix_fmt = TICK, self.aspect, "yuv420p"
            codec.colorspace = codec.color_primaries = codec.color_trc = BT709
            try:
                yield add
                output.mux(stream.encode())
            except av.FFmpegError as error:
                if isinstance(error, OSError):
                    raise
                raise UserError(
                    f"The overlay of {self.file} cannot be encoded ({error}). Set overlay=false."
                ) from error


def _fraction(ratio: Any) -> Fraction:
    """From 19 on, PyAV has a rational type of its own."""
    return Fraction(ratio.numerator, ratio.denominator)


def _orientation(frame: Any) -> int:
    """The EXIF orientation that does what the frame's display matrix does: turns and mirrors."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    swaps = abs(b) > abs(a)
    flips = (c < 0, b < 0) if swaps else (a < 0, d < 0)  # of the columns, and of the rows
    return (
        4 * swaps + {(False, False): 1, (True, False): 2, (True, True): 3, (False, True): 4}[flips]
    )


@contextmanager
def _numbered_pngs(author: Author, folder: Path) -> Iterator[Sink]:
    def add(picture: Image.Image) -> None:
        with opened(frame_path(folder, next(numbers))) as file:
            write_png(file, picture)

    numbers = count()
    with author.replacing_series(folder, frames_in) as opened:
        yield add
