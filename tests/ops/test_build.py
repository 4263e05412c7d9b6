import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from unpoolx import ops
from unpoolx.ops import native
from unpoolx.ops.build import CSRC, Library, build_together, cache_folder

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The sources of a small library, and an empty cache."""
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("UNPOOLX_BACKEND", raising=False)
    folder = tmp_path / "my sources"
    (folder / "parts").mkdir(parents=True)
    (folder / "main.cpp").write_text(f'#include "parts/a.h"\n// {tmp_path}\n')
    (folder / "parts/a.h").write_text('#include "b.h"\n')
    (folder / "parts/b.h").write_text("int answer() { return 42; }\n")
    return folder


def library(root, **arguments):
    return Library("small", ["main.cpp"], root=root, **arguments)


def test_the_key_follows_what_is_compiled_and_nothing_else(root, tmp_path, monkeypatch):
    key = library(root).key()
    (root / "unrelated.h").write_text("")
    assert library(shutil.copytree(root, tmp_path / "moved")).key() == key

    keys = [key, library(root, flags=["-g"]).key()]
    (root / "parts/b.h").write_text("")
    keys.append(library(root).key())
    monkeypatch.setattr(torch, "__version__", "99")
    keys.append(library(root).key())
    for capability in ("AVX2", "AVX512", "DEFAULT"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda c=capability: c)
        keys.append(library(root).key())
    assert len(set(keys)) == len(keys) - 1  # one of the three is this machine's


@pytest.mark.usefixtures("compiler")
def test_builds_once_says_so_and_replaces_a_damaged_binary(root, capsys):
    stem = f"small_{library(root).key()}"
    (cache_folder() / stem).mkdir(parents=True)
    (cache_folder() / stem / f"{stem}.so").write_text("not a library")
    assert library(root).load()
    assert "compiling the small kernels" in capsys.readouterr().err
    assert library(root).load()
    assert capsys.readouterr().err == ""


@pytest.mark.usefixtures("compiler")
def test_libraries_build_together_and_one_that_fails_spares_the_others(root, capsys):
    (root / "broken.cpp").write_text("#error the cause\n")
    good, broken, path = (
        library(root),
        Library("broken", ["broken.cpp"], root=root),
        os.getenv("PATH"),
    )
    with pytest.warns(RuntimeWarning, match="broken kernels"):
        build_together(good, broken)
    assert "compiled the small kernels" in capsys.readouterr().err
    assert good.load() and not broken.load() and os.getenv("PATH") == path


@pytest.mark.usefixtures("compiler")
def test_builds_where_the_cache_cannot_be_made(root, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(root / "main.cpp"))
    assert library(root).load()
    assert "set TORCH_EXTENSIONS_DIR" in capsys.readouterr().err


@pytest.mark.usefixtures("compiler")
def test_a_failed_build_warns_once_with_the_cause_or_raises_if_forced(root, monkeypatch):
    (root / "parts/b.h").write_text("#error the cause\n")
    broken = library(root)
    with pytest.warns(RuntimeWarning, match="#error the cause") as caught:
        assert not broken.load()
        assert not broken.load()
    assert len(caught) == 1
    monkeypatch.setenv("UNPOOLX_BACKEND", "native")
    with pytest.raises(RuntimeError, match="#error the cause"):
        broken.load()


def test_without_a_compiler_the_reference_runs(root, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(native, "CPU_LIBRARY", library(root))
    with pytest.warns(RuntimeWarning, match="found no C.. compiler 'no-such-compiler'"):
        y, _ = ops.max_pool1d(torch.tensor([[1.0, 2]]), 2)
    assert y.item() == 2
    assert ops.backend("cpu") == "reference"


def test_a_killed_build_blocks_neither_of_two_that_start_at_once(root, compiler, tmp_path):
    # A compiler that logs each compilation, and stalls for as long as a file exists.
    log, stall, wrapper = tmp_path / "log", tmp_path / "stall", tmp_path / "slow-g++"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *main.cpp*) echo >> {log}\n'
        f'while [ -e {stall} ]; do sleep 0.1; done;; esac\nexec {compiler} "$@"\n'
    )
    wrapper.chmod(0o755)
    stall.touch()
    program = (
        "import pathlib, sys; from unpoolx.ops.build import Library\n"
        "sys.exit(not Library('small', ['main.cpp'], root=pathlib.Path(sys.argv[1])).load())"
    )

    def start():
        return subprocess.Popen(
            [sys.executable, "-c", program, root],
            cwd=REPOSITORY,
            env={**os.environ, "CXX": str(wrapper)},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    try:
        victim = start()
        while not log.exists():
            assert victim.poll() is None, victim.stderr.read()
            time.sleep(0.05)
        others = [start(), start()]
        for process in others:
            assert any("waiting for another process" in line for line in process.stderr)
        os.killpg(victim.pid, signal.SIGKILL)
        victim.communicate()
    finally:
        stall.unlink()
    for process in others:
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors
    assert len(log.read_text()) == 2


@pytest.mark.usefixtures("compiler")
def test_the_backend_can_be_forced(monkeypatch):
    for name in ("native", "reference"):
        monkeypatch.setenv("UNPOOLX_BACKEND", name)
        assert ops.backend("cpu") == name
    monkeypatch.setenv("UNPOOLX_BACKEND", "fast")
    with pytest.raises(ValueError, match='"native", "reference" or unset'):
        ops.backend("cpu")
    monkeypatch.delenv("UNPOOLX_BACKEND")
    assert ops.backend("cpu") == "native"
    assert ops.backend("mps") == "reference"


def test_importing_ops_directly_names_the_right_import():
    result = subprocess.run(
        [sys.executable, "-c", "import ops"], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert "from unpoolx import ops" in result.stderr


THREADS = """
#include <c10/util/Exception.h>
#include <mutex>
#include <set>
#include <thread>
#include "parallel.h"

// The threads that share 100 items, or -1 if an error in one of them arrives.
extern "C" int count_threads(bool fail) {
  std::mutex lock;
  std::set<std::thread::id> threads;
  int64_t sum = 0;
  try {
    unpoolx::parallel_for(0, 100, 1, [&](int64_t begin, int64_t end) {
      TORCH_CHECK(!fail || end < 100);
      std::lock_guard<std::mutex> hold(lock);
      threads.insert(std::this_thread::get_id());
      while (begin < end) sum += ++begin;
    });
  } catch (const c10::Error&) {
    return -1;
  }
  return sum == 5050 ? threads.size() : 0;
}
"""


@pytest.mark.parametrize("name", ["g++", "clang++"])
def test_kernels_run_on_torchs_own_threads(root, monkeypatch, name):
    if shutil.which(name) is None:
        pytest.skip(f"needs {name}")
    monkeypatch.setenv("CXX", name)
    monkeypatch.setenv("UNPOOLX_BACKEND", "native")
    (root / "main.cpp").write_text(THREADS)
    shutil.copy(CSRC / "parallel.h", root)
    library(root).load()
    (binary,) = cache_folder().glob("*/*.so")
    count_threads, before = ctypes.CDLL(str(binary)).count_threads, torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert (count_threads(False), count_threads(True)) == (threads, -1)
    finally:
        torch.set_num_threads(before)


def test_no_kernel_calls_atens_loop_which_would_have_one_thread():
    sources = [file for file in CSRC.rglob("*.*") if file.name != "parallel.h"]
    assert not [file for file in sources if "at::parallel_" in file.read_text("utf-8")]
    assert any("parallel_for(" in file.read_text("utf-8") for file in sources)


def test_a_missing_standard_library_is_named(root, monkeypatch):
    if shutil.which("clang++") is None:
        pytest.skip("needs clang++")
    monkeypatch.setenv("CXX", "clang++")
    (root / "main.cpp").write_text("#include <cstddef>\n")
    with pytest.warns(RuntimeWarning, match="Install g\\+\\+"):
        assert not library(root, flags=["-nostdinc++"]).load()
