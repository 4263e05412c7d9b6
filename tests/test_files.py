import gzip
import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from unpoolx.errors import UserError
from unpoolx.files import Author, write_text
from unpoolx.prediction.stacks import _gzip


@pytest.mark.parametrize("name", ["n" * 255, "é" * 127])
def test_the_longest_name_can_be_written(tmp_path, name):
    write_text(tmp_path / name, "whole")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "whole")]


def test_only_a_full_disk_is_blamed_on_space(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"unharmed\. Choose another place"):
        write_text(tmp_path / "file" / "below", "")


def picture(kind, **options):
    def content(level):
        Image.new("L", (4, 3), level).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    return content


def volume(level, kind=nibabel.Nifti1Image):
    return kind(np.full((2, 3, 4), level, np.uint8), np.eye(4)).to_bytes()


FORMATS = {
    "a.png": picture("PNG"),
    "a.tif": picture("TIFF"),
    "a.nii": volume,
    "a.nii.gz": lambda level: _gzip(volume(level)),
    "a.gif": picture("GIF"),
    "a.csv": lambda level: b"level\n%d\n" % level,
}
EVAL = Author("eval")
NOT_ITS_OWN = "would replace a file that eval did not write, or one changed since"


def put(path, content, author=EVAL):
    with author.replacing(path) as file:
        file.write(content)
    return path


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def assert_kept(path, message, author=EVAL):
    """Both before the work and when the new file is whole."""
    before = contents(path.parent)
    for attempt in author.require_replaceable, lambda path: put(path, b"new", author):
        with pytest.raises(UserError, match=message) as refusal:
            attempt(path)
        assert str(path) in str(refusal.value)
    assert contents(path.parent) == before


@pytest.mark.parametrize("name", FORMATS)
def test_only_its_own_unchanged_file_is_replaced(tmp_path, name):
    path = tmp_path / "first" / name
    for level in 1, 2:
        put(path, FORMATS[name](level))
    path = shutil.copytree(path.parent, tmp_path / "copy", copy_function=shutil.copy) / name
    sealed = put(path, FORMATS[name](3)).read_bytes()
    assert_kept(path, "that render did not write", Author("render"))
    for at in {0, len(sealed) // 2, len(sealed) - 1}:
        path.write_bytes(sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :])
        assert_kept(path, NOT_ITS_OWN)
    for content in sealed + b"\n", sealed[:-1], b"", FORMATS[name](4):
        path.write_bytes(content)
        assert_kept(path, NOT_ITS_OWN)


def test_readers_pass_over_a_seal_and_masks_need_no_other_file(tmp_path):
    for name in "a.png", "a.tif":
        path = put(tmp_path / name, FORMATS[name](7))
        Image.open(path).verify()  # a PNG's checksums
        assert np.array(Image.open(path)).tolist() == [[7] * 4] * 3
    for name in "a.nii", "a.nii.gz":
        assert (nibabel.load(put(tmp_path / name, FORMATS[name](7))).get_fdata() == 7).all()
    assert gzip.decompress((tmp_path / "a.nii.gz").read_bytes()) == volume(7)
    assert len(contents(tmp_path)) == 4
    assert put(tmp_path / "a.csv", b"1,2\n").read_bytes() == b"1,2\n"


def test_large_formats_and_videos_hold_their_seals_too(tmp_path):
    tifffile.imwrite(big := io.BytesIO(), np.full((3, 4), 7, np.uint8), bigtiff=True)
    assert (tifffile.imread(put(tmp_path / "a.tif", big.getvalue())) == 7).all()
    second = put(tmp_path / "a.nii", volume(7, nibabel.Nifti2Image))
    assert (nibabel.load(second).get_fdata() == 7).all()
    box = put(tmp_path / "a.mp4", b"\0\0\0\x08ftyp").read_bytes()[8:]
    assert box[:8] == len(box).to_bytes(4, "big") + b"free"
    assert len(contents(tmp_path)) == 3
    assert all(EVAL.wrote(path) and not Author("render").wrote(path) for path in tmp_path.iterdir())


def test_a_redirected_output_is_written_to(tmp_path):
    with (tmp_path / "log").open("wb") as log:
        EVAL.require_replaceable(path := Path(f"/dev/fd/{log.fileno()}"))
        put(path, b"scores")
    assert contents(tmp_path) == {"log": b"scores"}


def test_an_edit_during_the_work_is_kept(tmp_path):
    path = put(tmp_path / "a.csv", b"old")
    with pytest.raises(UserError, match=NOT_ITS_OWN), EVAL.replacing(path):
        path.write_text("edited")
    assert path.read_text() == "edited"


def test_links_and_protected_files_stay(tmp_path):
    own = put(tmp_path / "own.png", FORMATS["a.png"](1))
    for name, target in ("link.png", own), ("dangling.png", tmp_path / "gone"):
        (tmp_path / name).symlink_to(target)
        assert_kept(tmp_path / name, "is a link")
    (tmp_path / "folder").mkdir()
    assert_kept(tmp_path / "folder", "is a folder")
    before = own.read_bytes()
    os.link(own, tmp_path / "hard.png")
    put(own, FORMATS["a.png"](2))
    assert (tmp_path / "hard.png").read_bytes() == before != own.read_bytes()
    own.chmod(0o444)
    assert_kept(own, "is write-protected")


def test_a_folder_that_cannot_take_the_file_is_found_first(tmp_path, monkeypatch):
    (tmp_path / "notes").touch()
    with pytest.raises(UserError, match="notes is a file, where a folder must go"):
        EVAL.require_replaceable(tmp_path / "notes/below/a.json")
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # root may write all
    with pytest.raises(UserError, match="may not be written to"):
        EVAL.require_replaceable(tmp_path / "new/a.json")


def test_a_pipe_is_written_to_and_gets_no_seal(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "null.json").symlink_to(os.devnull)
    EVAL.require_replaceable(pipe, link, Path(os.devnull))
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    for path in pipe, link:
        put(path, b"scores")
    assert os.read(reader, 999) == b"scores"
    os.close(reader)
    assert contents(tmp_path) == {"pipe": False, "null.json": False}


def test_an_output_belongs_to_its_sources_path_or_content(tmp_path):
    def author(name, content):
        (tmp_path / name).write_text(content)
        return Author("predict", tmp_path / name)

    mask = tmp_path / "mask.png"
    for name, content in ("a", "first"), ("a", "edited"), ("moved", "edited"):
        put(mask, FORMATS["a.png"](1), author(name, content))
    assert_kept(mask, "was made from another file than", author("b", "other"))
    put(unread := tmp_path / "unread.png", FORMATS["a.png"](1), Author("predict", tmp_path / "x"))
    assert_kept(unread, "was made from another file than", Author("predict", tmp_path / "y"))


KILLED = """
import os, sys
from pathlib import Path
from unpoolx.files import Author

path, replace = Path(sys.argv[1]), Path.replace
Path.replace = lambda old, new: os._exit(9) if new.name[0] != "." else replace(old, new)
if path.is_dir():
    with Author("eval").replacing_series(path, lambda _: []) as opened, opened(path / "9.png") as f:
        f.write(b"II*\\0")
else:
    Author("eval").write_text(path, "lost")
"""


def series(folder, levels):
    with EVAL.replacing_series(folder, lambda folder: folder.glob("?.png")) as opened:
        for k, level in enumerate(levels):
            with opened(folder / f"{k}.png") as file:
                file.write(FORMATS["a.png"](level))


def shown(folder):
    return [Image.open(path).getpixel((0, 0)) for path in sorted(folder.iterdir())]


def test_the_next_run_goes_on_after_a_kill(tmp_path):
    path, folder = put(tmp_path / "a.csv", b"old"), tmp_path / "frames"
    series(folder, [1])
    for each in path, folder:
        assert subprocess.run([sys.executable, "-c", KILLED, each], check=False).returncode == 9
    assert path.read_text() == "old"
    assert put(path, b"new").read_text() == "new"
    series(folder, [2])
    assert shown(folder) == [2]
    assert set(contents(tmp_path)) == {"a.csv", ".a.csv.seal", "frames"}


def test_a_series_is_replaced_whole_or_not_at_all(tmp_path):
    def failing():
        yield 7
        raise KeyboardInterrupt

    def editing():
        yield 7
        Image.new("L", (1, 1), 9).save(folder / "1.png")

    folder = tmp_path / "frames"
    with pytest.raises(KeyboardInterrupt):
        series(folder, failing())
    assert not folder.exists()
    for levels in [1, 2, 3], [4, 5]:
        series(folder, levels)
    with pytest.raises(KeyboardInterrupt):
        series(folder, failing())
    assert shown(folder) == [4, 5]
    with pytest.raises(UserError, match=r"1\.png would replace"):
        series(folder, editing())
    assert shown(folder) == [4, 9]


def test_writers_of_one_file_take_turns(tmp_path):
    def count_up(_):
        with EVAL.replacing(path) as file:
            file.write(b"%d" % (int(path.read_text()) + 1))

    path = put(tmp_path / "count", b"0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(40)))
    assert path.read_text() == "40"
