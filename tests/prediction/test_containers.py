from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from unpoolx import UserError
from unpoolx.prediction.containers import FILE_PROPERTIES, require_whole

pytestmark = pytest.mark.filterwarnings("error:The demuxer did not use")

CODECS = {  # of the pictures and of the sound
    "mp4": ("libx264", "aac"),
    "avi": ("mpeg4", "mp3"),
    "mkv": ("libx264", "mp3"),
    "webm": ("libvpx", "libopus"),
    "flv": ("flv", "aac"),
    "wmv": ("wmv2", "wmav2"),
    "ts": ("libx264", "aac"),
}
STEADY = range(0, 2000, 40)


class Live:
    """An output that cannot seek, so that no header is completed."""

    def __init__(self, file):
        self.write, self.name = file.write, file.name


def record(path, times=STEADY, sound=0, held=0, live=False):
    """`times` are in milliseconds, as is `held`, the time for which the last frame shows."""
    codec, sound_codec = CODECS[path.suffix[1:]]
    options = {"movflags": "frag_keyframe+empty_moov" if live else "faststart"}
    options = options if path.suffix == ".mp4" else {}
    noise = np.random.default_rng(0).integers(0, 256, (len(times), 48, 64, 3), np.uint8)
    with (
        path.open("wb") as raw,
        av.open(Live(raw) if live else str(path), "w", container_options=options) as file,
    ):
        video = file.add_stream(codec, 25, {"bf": "0"} if held else {})
        encoder = video.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = 48, 64, "yuv420p"
        audio = sound and file.add_stream(sound_codec, 48_000, bit_rate=64_000)
        packets = []
        for time, pixels in zip(times, noise, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            packets += video.encode(frame)
        packets += video.encode()
        if held:
            packets[-1].duration = round(held / 1000 / float(packets[-1].time_base))
        file.mux(packets)
        if audio:
            silence = np.zeros((2, 48_000 * sound), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "stereo")
            frame.sample_rate, frame.pts = 48_000, 0
            file.mux(audio.encode(frame) + audio.encode())
    return path


def starts(path):
    with av.open(str(path)) as file:
        return [packet.pos for packet in file.demux(video=0) if packet.size]


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"times": [0]},
        {"times": [0, 40, 80, 1000, 1040, 3000]},
        {"times": range(4000, 6000, 40)},
        {"times": range(-1200, 800, 40)},
        {"held": 5000},
        {"sound": 4},
        {"sound": 2, "live": True},
    ],
    ids=["plain", "still", "variable", "late", "edit_list", "held", "longer_sound", "live"],
)
def test_a_whole_video_passes(tmp_path, suffix, kind):
    path = record(tmp_path / f"a.{suffix}", **kind)
    assert require_whole(path) is None


@pytest.mark.parametrize("suffix", [each for each in CODECS if each != "ts"])  # it has no header
@pytest.mark.parametrize(("frame", "more"), [(25, 0), (49, 0), (49, 20)])
def test_even_one_missing_frame_is_found(tmp_path, suffix, frame, more):
    path = record(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: starts(path)[frame] + more])
    with pytest.raises(UserError, match=rf"a\.{suffix} is truncated or damaged \(it ends after"):
        require_whole(path)


@pytest.mark.parametrize("suffix", ["avi", "mkv", "flv", "wmv"])
def test_a_download_that_left_zeros(tmp_path, suffix):
    path = record(tmp_path / f"a.{suffix}")
    whole = path.read_bytes()
    path.write_bytes(whole[: starts(path)[20]].ljust(len(whole), b"\0"))
    with pytest.raises(UserError, match="truncated or damaged"):
        require_whole(path)


def test_a_header_with_a_duration_and_no_size(tmp_path):
    path = record(tmp_path / "a.flv")
    path.write_bytes(path.read_bytes().replace(b"filesize", b"whatever"))
    require_whole(path)
    path.write_bytes(path.read_bytes()[: starts(path)[25]])
    with pytest.raises(UserError, match=r"ends after 1\.0 s of 2\.0"):
        require_whole(path)


def test_a_broadcasts_size_means_nothing(tmp_path):
    path = record(tmp_path / "a.wmv")
    content = bytearray(path.read_bytes())
    at = content.index(FILE_PROPERTIES)
    content[at + 43] = 1  # 16 MiB more
    path.write_bytes(content)
    with pytest.raises(UserError, match="it ends after"):
        require_whole(path)
    content[at + 88] |= 1
    path.write_bytes(content)
    require_whole(path)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "other.avi")
    Path("a.mp4").write_text("ffconcat version 1.0\nfile other.avi\n")
    with pytest.raises(UserError, match=r"a\.mp4"):
        require_whole(Path("a.mp4"))
