import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

import unpoolx
from unpoolx import UserError

BT2020 = getattr(Colorspace, "BT2020", None)


def scenes(count=3, height=21, width=35):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)


def film(path, frames, codec="png", layout="rgb24", times=None, setup=None, **colours):
    """Lossless by default. `times` are in milliseconds."""
    faststart = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", container_options=faststart) as file:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = file.add_stream(codec, 10, quiet)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *frames[0].shape[:2], layout
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if setup:
            setup(stream)
        for k, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else layout)
            frame = frame.reformat(format=layout, **colours)
            frame.pts, frame.time_base = times[k] if times else 100 * k, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def turn(path, degrees, mirrored=False):
    """Set a QuickTime track's matrix, anticlockwise. PyAV 17 cannot write one."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    sign, content = -1 if mirrored else 1, path.read_bytes()
    matrix = np.rint(65536 * np.array([sign * cos, -sin, 0, sign * sin, cos])).astype(">i4")
    at = content.rindex(b"tkhd") + 44
    path.write_bytes(content[:at] + matrix.tobytes() + content[at + matrix.nbytes :])
    return path


def watch(path):
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
    return np.array([frame.to_ndarray(format="rgb24") for frame in frames]), frames


def masks(folder):
    return np.array([Image.open(path) for path in sorted(folder.iterdir())])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def classes_of(checkpoint, frames):
    images = torch.from_numpy(frames.copy()).permute(0, 3, 1, 2) / 255
    return unpoolx.load(checkpoint)(images).argmax(1).numpy()


def test_masks_and_an_overlay_with_the_videos_own_timing(segnet, tmp_path, capsys):
    frames, times = scenes(4, 21, 241), [0, 30, 500, 540]
    video = film(tmp_path / "clip.MOV", frames, times=times)
    out = unpoolx.predict(segnet, video, out=tmp_path / "out", opacity=1)
    assert "4 frames at " in capsys.readouterr().out
    assert (masks(out / "clip") == classes_of(segnet, frames)).mean() > 0.99
    np.testing.assert_array_equal(unpoolx.predict(segnet, video), masks(out / "clip"))
    drawn, decoded = watch(out / "overlays/clip.mp4")
    assert [round(1000 * frame.time) for frame in decoded] == times
    assert (decoded[0].format.name, decoded[0].width) == ("yuv420p", 242)
    colours = np.array(torch.load(segnet)["data"]["class_colours"])[masks(out / "clip")]
    luma = [0.2126, 0.7152, 0.0722]  # colour has half the resolution
    assert np.corrcoef((drawn[:, :21, :241] @ luma).flat, (colours @ luma).flat)[0, 1] > 0.8


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_phones_video_is_turned_upright(segnet, tmp_path, degrees, mirrored):
    stored = scenes(2)
    video = turn(film(tmp_path / "a.mov", stored), degrees, mirrored)
    shown = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert (unpoolx.predict(segnet, video) == classes_of(segnet, shown)).mean() > 0.99


@pytest.mark.parametrize(
    ("codec", "layout", "matrix", "tag", "levels"),
    [
        ("libx264", "yuv420p", Colorspace.ITU709, 1, ColorRange.MPEG),
        ("libx264", "yuv420p", Colorspace.ITU601, 6, ColorRange.JPEG),
        pytest.param(
            *("libx265", "yuv420p10le", BT2020, 9, ColorRange.MPEG),
            marks=pytest.mark.skipif(BT2020 is None, reason="PyAV 17 cannot write BT.2020"),
        ),
    ],
)
def test_colours_survive_as_phones_encode_them(
    segnet, tmp_path, codec, layout, matrix, tag, levels
):
    def setup(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, levels

    frames = np.full((8, 66, 130, 3), (200, 40, 90), np.uint8)
    colours = {"dst_colorspace": matrix, "dst_color_range": levels}
    video = film(tmp_path / "a.mp4", frames, codec, layout, setup=setup, **colours)
    out = unpoolx.predict(segnet, video, out=tmp_path / "out", opacity=0)
    drawn, _ = watch(out / "overlays/a.mp4")
    assert np.abs(drawn[:, 30, 60].astype(int) - (200, 40, 90)).max() <= 5


def test_a_video_of_16_bits_keeps_its_depth(trained_on, tmp_path):
    frames = scenes(1)[..., 0].astype("uint16") + 30_000
    model, expected = trained_on(frames[0, ..., None])
    video = film(tmp_path / "a.mkv", frames, "ffv1", "gray16le")
    assert (unpoolx.predict(model, video)[0] == expected).mean() > 0.99


def test_only_earlier_frames_and_overlays_are_replaced(segnet, tmp_path):
    Image.fromarray(scenes()[0]).save(tmp_path / "live.jpg")
    for count in (3, 2):
        film(tmp_path / "live.mov", scenes(count))
        out = unpoolx.predict(segnet, tmp_path, out=tmp_path / "out")
    names = ["live/000000.png", "live/000001.png", "live.png", "overlays/live.mp4"]
    assert sorted(out.rglob("*.*")) == [out / name for name in [*names, "overlays/live.png"]]

    Image.new("L", (9, 9)).save(out / "live/000007.png")
    with pytest.raises(UserError, match=r"000007\.png would replace a file that predict did not"):
        unpoolx.predict(segnet, tmp_path / "live.mov", out=out)
    (out / "live/000007.png").unlink()
    film(out / "overlays/live.mp4", scenes())
    with pytest.raises(UserError, match=r"live\.mp4 would replace a file that predict did not"):
        unpoolx.predict(segnet, tmp_path / "live.mov", out=out)


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "png"), (".mkv", "libx264rgb"), (".avi", "png")]
)
def test_a_cut_video_is_reported_and_its_whole_frames_are_kept(
    segnet, tmp_path, capsys, suffix, codec
):
    whole = film(tmp_path / f"c{suffix}", scenes(20), codec).read_bytes()
    (tmp_path / f"a{suffix}").write_bytes(whole[: len(whole) // 2])
    (tmp_path / f"b{suffix}").write_bytes(whole[:40])
    with pytest.raises(UserError, match="2 of 3 files"):
        unpoolx.predict(segnet, tmp_path, out=(out := tmp_path / "out"))
    kept, printed = masks(out / "a"), capsys.readouterr().err
    assert f"a{suffix} is truncated or damaged" in printed and f"b{suffix} " in printed
    assert f"Its first {len(kept)} frames were predicted" in printed
    assert 0 < len(kept) == len(watch(out / "overlays/a.mp4")[0]) < 20 == len(masks(out / "c"))
    assert not (out / "b").exists()


def test_a_second_run_that_fails_leaves_the_first_whole(segnet, tmp_path, capsys):
    video, out = film(tmp_path / "a.mp4", scenes(6)), tmp_path / "out"
    before = contents(unpoolx.predict(segnet, video, out=out))
    whole = film(video, scenes(6)[::-1]).read_bytes()
    with av.open(str(video)) as file:
        at = [packet.pos for packet in file.demux()][4]
    for damaged in whole[:at], whole[:at] + bytes(len(whole) - at):  # the second fails in decoding
        video.write_bytes(damaged)
        with pytest.raises(UserError, match="1 of 1 files"):
            unpoolx.predict(segnet, video, out=out)
        assert "a.mp4 is truncated or damaged" in capsys.readouterr().err
        assert contents(out) == before


def test_a_corrected_frame_stops_all_writing(segnet, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    out = unpoolx.predict(segnet, film(clips / "b.mov", scenes()), out=tmp_path / "out")
    Image.new("L", (35, 21)).save(out / "b/000002.png")
    before = contents(out)
    film(clips / "a.mov", scenes())
    with pytest.raises(UserError, match=r"000002\.png would replace"):
        unpoolx.predict(segnet, clips, out=out)
    assert contents(out) == before


def test_a_clip_of_the_same_stem_leaves_the_others_masks(segnet, tmp_path):
    first, out = film(tmp_path / "a.mov", scenes(3)), tmp_path / "out"
    before = contents(unpoolx.predict(segnet, first, out=out))
    (tmp_path / "day 2").mkdir()
    for name in "a.avi", "day 2/a.mov":
        with pytest.raises(UserError, match="was made from another file than"):
            unpoolx.predict(segnet, film(tmp_path / name, scenes(2)), out=out, overlay=False)
    assert contents(out) == before


def test_a_title_that_is_not_utf8_and_oblong_pixels(segnet, tmp_path):
    def setup(stream):
        stream.metadata["handler_name"] = "cafe"
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    video = turn(film(tmp_path / "a.mov", scenes(2), setup=setup), 90)
    assert b"cafe" in video.read_bytes()
    video.write_bytes(video.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    out = unpoolx.predict(segnet, video, out=tmp_path / "out")
    with av.open(str(out / "overlays/a.mp4")) as file:
        assert float(file.streams.video[0].sample_aspect_ratio) == 3 / 4


def test_without_pyav_its_install_command_is_named(segnet, tmp_path, monkeypatch, capsys):
    video = film(tmp_path / "a.mov", scenes())
    Image.fromarray(scenes()[0]).save(tmp_path / "b.jpg")
    assert list(unpoolx.predict(segnet, tmp_path)) == [tmp_path / "b.jpg"]
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match="pip install av"):
        unpoolx.predict(segnet, video, out=tmp_path / "out")
    assert (unpoolx.predict(segnet, tmp_path, out=tmp_path / "out") / "b.png").exists()
    assert "pip install av" in capsys.readouterr().out
