import gzip
import hashlib
import io
import subprocess
import sys
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from unpoolx.data import download
from unpoolx.data.download import Archive, obtain
from unpoolx.data.roots import Layout
from unpoolx.errors import UserError

LAYOUT = Layout("Toys", markers=("labels",), description="labels/NAME.txt")
FILES = {"toys-1.0/labels/a.txt": b"ball" * 500, "toys-1.0/labels/b.txt": b"kite"}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def fetch(*archives, check=None):
    return obtain(None, "toys", LAYOUT, archives, check)


def content_of(cache):
    files = (path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(cache).as_posix(): path.read_bytes() for path in files}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


COMPLETE = {f"toys/{name}": content for name, content in FILES.items()}


@pytest.mark.parametrize(("name", "pack"), [("toys.zip", zipped), ("toys.tgz", tarred)])
def test_downloads_once_with_progress(server, cache, capsys, name, pack):
    content = pack(FILES)
    archive = Archive(server.offer(name, content), hashlib.md5(content).hexdigest())
    assert fetch(archive) == fetch(archive) == cache / "toys" / "toys-1.0"
    assert content_of(cache) == COMPLETE
    assert len(server.requests) == 1
    assert "100%" in capsys.readouterr().err


def test_other_files_are_kept_as_they_are(server, cache):
    fetch(Archive(server.offer("a.idx.gz", b"raw"), into="labels"))
    assert content_of(cache) == {"toys/labels/a.idx.gz": b"raw"}
    (cache / "usual").touch()  # a cache may be shared between users
    assert (cache / "toys/labels/a.idx.gz").stat().st_mode == (cache / "usual").stat().st_mode


def test_a_gz_file_that_the_server_calls_encoded_stays_compressed(server, cache):
    content = gzip.compress(b"ball" * 500)
    server.headers["Content-Encoding"] = "gzip"
    fetch(Archive(server.offer("a.gz", content), hashlib.md5(content).hexdigest(), "labels"))
    assert content_of(cache) == {"toys/labels/a.gz": content}


def test_downloads_go_through_the_proxy(server, cache, closed_port_url, monkeypatch):
    server.files[closed_port_url] = (content := zipped(FILES)), len(content)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    fetch(Archive(closed_port_url))
    assert content_of(cache) == COMPLETE


def test_an_empty_folder_in_the_cache_is_filled(server, cache):
    (cache / "toys").mkdir(parents=True)
    fetch(Archive(server.offer("toys.zip", zipped(FILES))))
    assert content_of(cache) == COMPLETE


def test_a_given_root_is_never_downloaded_into(server, tmp_path):
    with pytest.raises(UserError, match="Found no Toys"):
        obtain(tmp_path, "toys", LAYOUT, [Archive(server.offer("toys.zip", zipped(FILES)))])
    assert not server.requests
    assert not list(tmp_path.iterdir())


def test_offline_it_says_what_to_put_where(closed_port_url, cache):
    with pytest.raises(UserError) as caught:
        fetch(Archive(closed_port_url))
    for part in ("refused", closed_port_url, "data.root", "labels/NAME.txt"):
        assert part in str(caught.value)
    assert not content_of(cache)


@pytest.mark.parametrize(
    ("offer", "md5", "message"),
    [
        (("more.zip", zipped(FILES)), "0" * 32, "does not match the known hash"),
        (("more.zip", zipped(FILES), 10_000), None, "IncompleteRead"),
        (("more.zip", b"<html>Sign in</html>"), None, "not an archive"),
        (("more.zip", zipped(FILES).replace(b"kite", b"bite")), None, "damaged"),
        (("more.tgz", tarred(FILES)[:-60]), None, "damaged"),
        (("more.zip", zipped({"../out.txt": b""})), None, "outside its folder"),
        (("more.tgz", tarred({"a/../../out.txt": b""})), None, "outside its folder"),
    ],
)
def test_a_bad_second_archive_leaves_nothing_and_can_be_retried(server, cache, offer, md5, message):
    good = Archive(server.offer("toys.zip", zipped(FILES)))
    with pytest.raises(UserError, match=message):
        fetch(good, Archive(server.offer(*offer), md5))
    assert not content_of(cache)
    fetch(good)
    assert content_of(cache) == COMPLETE


def test_an_archive_cannot_write_elsewhere(server, tmp_path):
    with pytest.raises(UserError, match="outside its folder"):
        fetch(Archive(server.offer("toys.tgz", tarred({f"{tmp_path}/out.txt": b""}))))
    linked = tarred({"labels/out.txt": b""}, links=[("labels", tmp_path)])
    assert not (fetch(Archive(server.offer("toys.tgz", linked))) / "labels").is_symlink()
    assert not list(tmp_path.iterdir())


def test_wrong_content_is_rejected(server, cache):
    def reject(folder):
        raise UserError(f"{folder.name} is stale")

    url = server.offer("toys.zip", zipped(FILES))
    with pytest.raises(UserError, match=r"toys-1\.0 is stale"):
        fetch(Archive(url), check=reject)
    with pytest.raises(UserError, match="404"):
        fetch(Archive(url + ".moved"))
    with pytest.raises(UserError, match="does not hold the expected files"):
        fetch(Archive(server.offer("other.zip", zipped({"README": b""}))))
    assert not content_of(cache)


def test_a_stalled_server_times_out(server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.05)
    server.flowing.clear()
    with pytest.raises(UserError, match="timed out"):
        fetch(Archive(server.offer("toys.zip", zipped(FILES))))


def test_a_cache_that_cannot_be_made_names_the_variable(cache, closed_port_url):
    cache.write_text("a file")
    with pytest.raises(UserError, match="UNPOOLX_DATA"):
        fetch(Archive(closed_port_url))


def test_the_default_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("UNPOOLX_DATA")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert download.cache_folder() == tmp_path / "unpoolx" / "data"


CHILD = """
import sys
from unpoolx.data.download import Archive, Layout, obtain
obtain(None, "toys", Layout("Toys", ["labels"], ""), [Archive(url) for url in sys.argv[1:]])
"""


def test_waiters_take_over_from_a_killed_process_and_download_once(server, cache, capsys):
    url = server.offer("toys.zip", zipped(FILES))
    server.flowing.clear()
    said = []

    def all_are_waiting():
        said.append(capsys.readouterr().err)
        return "".join(said).count("Waiting for another process") == 3

    with ThreadPoolExecutor(3) as pool:
        child = subprocess.Popen([sys.executable, "-c", CHILD, url])
        try:
            # The partial file is made before the request is sent.
            wait_for(lambda: (server.requests and content_of(cache)) or child.poll() is not None)
            waiters = [pool.submit(fetch, Archive(url)) for _ in range(3)]
            wait_for(all_are_waiting)
            assert not (cache / "toys").exists()
        finally:
            child.kill()
            child.wait()
            server.flowing.set()
    assert {waiter.result() for waiter in waiters} == {cache / "toys" / "toys-1.0"}
    assert content_of(cache) == COMPLETE
    assert len(server.requests) == 2
