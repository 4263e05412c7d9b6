"""What can be shown of the CUDA kernels without a GPU, and the rest where there is one."""

import ctypes
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.cases import (
    DTYPES,
    Pooling,
    assert_like_reference,
    assert_same,
    awkward,
    examples,
    laid_out,
    poolings,
)
from unpoolx import ops
from unpoolx.ops import build, native, reference, self_check
from unpoolx.ops.geometry import Geometry
from unpoolx.ops.packing import packed_bytes

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GUARD = 64  # bytes either side of an output, which must stay as they were


class HostGrid(ctypes.Structure):
    _given = "limit", "most_blocks", "block", "thread"
    _fields_ = tuple(
        (name, ctypes.c_int32) for name in (*_given, "blocks", "tiled", "lanes", "launches")
    )


def int64s(*numbers):
    return (ctypes.c_int64 * len(numbers))(*numbers)


class OnHost:
    """The primitives, by the CUDA threads. Unwritten bytes of a result keep `fill`."""

    def __init__(self, library, limit=2**30, most_blocks=2**30, fill=0xA5):
        self.library, self.fill = library, fill
        self.grid = HostGrid(limit, most_blocks, block=-1)

    def max_pool(self, x, geometry, channels_last):
        size = packed_bytes(x.shape[1], geometry)
        packed, around = self._guarded(x.shape[0] * size)
        y = self._run(0, x, packed, geometry, channels_last)
        assert (around == self.fill).all()
        return y, packed.reshape(x.shape[0], size)

    def spread(self, *arguments):
        return self._run(1, *arguments)

    def collect(self, *arguments):
        return self._run(2, *arguments)

    def _guarded(self, size):
        memory = torch.full((size + 2 * GUARD,), self.fill, dtype=torch.uint8)
        return memory[GUARD:-GUARD], memory.as_strided((2, GUARD), (size + GUARD, 1))

    def _run(self, op, x, packed, geometry, channels_last):
        if not (x.movedim(1, -1) if channels_last else x).is_contiguous():
            x = laid_out(x, channels_last)
        size = geometry.input_size if op == 1 else geometry.output_size
        like = laid_out(x.new_empty(*x.shape[:2], *size), channels_last)
        output, around = self._guarded(like.nbytes)
        pointers = [ctypes.c_void_p(t is not None and t.data_ptr()) for t in (x, output, packed)]
        self.library.run_on_host(
            op,
            DTYPES.index(x.dtype),
            int64s(*x.shape[:2], *geometry.flat()),
            geometry.dims,
            channels_last,
            *pointers,
            ctypes.byref(self.grid),
        )
        assert (around == self.fill).all()
        return output.view(x.dtype).as_strided(like.shape, like.stride())


@pytest.fixture(scope="module")
def host(compiler, tmp_path_factory):
    binary = tmp_path_factory.mktemp("cuda_on_host") / "kernels.so"
    # A misaligned packet faults on a GPU, so here it traps.
    flags = ["-std=c++20", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    includes = ["-I", build.CSRC, "-isystem", Path(torch.__file__).parent / "include"]
    source = Path(__file__).with_name("cuda_on_host.cpp")
    subprocess.run(
        [compiler, *flags, *includes, "-shared", "-fPIC", source, "-o", binary], check=True
    )
    return ctypes.CDLL(str(binary))


def test_threads_on_the_host_match_the_reference(host):
    @examples(120)
    @given(poolings(), st.sampled_from(DTYPES), st.booleans(), st.booleans(), st.booleans())
    def any_geometry(pooling, dtype, channels_last, wide_indices, looping):
        kernels = OnHost(host, 0 if wide_indices else 2**30, 2 if looping else 2**30)
        assert_like_reference(
            kernels, awkward(pooling.shape, dtype), pooling.geometry, channels_last
        )

    @examples(150)
    @given(
        st.tuples(*[st.integers(1, 3), st.integers(1, 5), st.integers(2, 7), st.integers(1, 3)]),
        st.sampled_from(DTYPES),
        *[st.booleans()] * 2,
    )
    def tiles(sizes, dtype, channels_last, ceil_mode):
        batch, free, height, packets = sizes
        line = packets * 16 // dtype.itemsize
        shape = (batch, line, height, free + 1) if channels_last else (batch, free, height, line)
        x, geometry = awkward(shape, dtype), Pooling(shape, 2, ceil_mode=ceil_mode).geometry
        kernels = OnHost(host)
        assert_like_reference(kernels, x, geometry, channels_last)

        y, packed = kernels.max_pool(x, geometry, channels_last)
        assert kernels.grid.tiled
        kernels.collect(x, packed, geometry, channels_last)
        assert kernels.grid.tiled
        zero_fill = None, replace(geometry, kernel_size=(1, 1)), channels_last
        assert_same(kernels.spread(y, *zero_fill), reference.spread(y, *zero_fill))
        assert kernels.grid.tiled

    @examples(120)
    @given(poolings(), st.sampled_from(DTYPES), st.booleans(), st.sampled_from([16, 32]))
    def lanes(pooling, dtype, channels_last, channels):
        x = awkward((pooling.shape[0], channels, *pooling.shape[2:]), dtype)
        assert_like_reference(OnHost(host), x, pooling.geometry, channels_last)

    # One test, so that only one test process compiles the threads.
    any_geometry()
    tiles()
    lanes()
    check_lanes_are_chosen(host)
    check_wide_switches(host)
    check_misaligned_tensors(host)
    check_each_byte_has_one_writer(host)
    check_huge_tensors(host)
    check_division(host)


def check_lanes_are_chosen(host):
    pooling, kernels = Pooling((2, 8, 7, 7), 3, 2, 1), OnHost(host)
    for channels_last in (False, True):
        x, where = torch.randn(pooling.shape), (pooling.geometry, channels_last)
        y, packed = kernels.max_pool(x, *where)
        assert kernels.grid.lanes == channels_last
        for op, source in ((kernels.spread, y), (kernels.collect, x)):
            op(source, packed, *where)
            assert kernels.grid.lanes


def check_wide_switches(host):
    for kernel in (17, 260):
        pooling = Pooling((1, 2, kernel, kernel + 1), kernel, 1)
        x = torch.randint(-4, 5, pooling.shape).float()
        x[0, 0, -1, -1] = 9
        assert_like_reference(OnHost(host), x, pooling.geometry, False)


def check_misaligned_tensors(host):
    x, kernels = torch.randn(1 + 128)[1:].reshape(1, 2, 8, 8), OnHost(host)
    geometry = Pooling(x.shape, 2).geometry
    assert_same(kernels.max_pool(x, geometry, False)[0], torch.max_pool2d(x, 2))
    assert not kernels.grid.tiled


def check_each_byte_has_one_writer(host):
    for shape, kernel in (
        ((2, 4, 3, 4), 2),
        ((2, 3, 3, 4), 2),
        ((2, 3, 3, 3), 3),
        ((2, 8, 3, 3), 3),
    ):
        pooling = Pooling(shape, kernel)
        x, geometry = torch.randn(pooling.shape), pooling.geometry
        for channels_last in (False, True):
            y, packed = reference.max_pool(x, geometry, channels_last)
            for name, tensors in (
                ("max_pool", [x]),
                ("spread", [y, packed]),
                ("collect", [x, packed]),
            ):
                arguments = *tensors, geometry, channels_last
                writers = sum(bytes_written(host, thread, name, arguments) for thread in range(100))
                assert (writers == 1).all()


def bytes_written(host, thread, name, arguments):
    """A byte is written if it comes out the same whatever it held before."""
    runs = []
    for fill in (0, 255):
        kernels = OnHost(host, fill=fill)
        kernels.grid.block, kernels.grid.thread = 0, thread
        results = getattr(kernels, name)(*arguments)
        results = results if isinstance(results, tuple) else (results,)
        runs.append(torch.cat([r.flatten().contiguous().view(torch.uint8) for r in results]))
    return (runs[0] == runs[1]).int()


def check_huge_tensors(host):
    for pooling, samples in (
        (Pooling((200, 64, 360, 480), 2), 2**30 // (64 * 360 * 480)),
        (Pooling((1, 64, 5000, 5000), 2), 0),
        (Pooling((1, 1, 20000, 20000), 5, 1), 0),  # only the switches' bit numbers overflow
        (Pooling((1, 1, 4, 4), (1, 2**30), 1, "same"), 0),
    ):
        numbers = int64s(*pooling.shape[:2], *pooling.geometry.flat())
        assert host.samples_a_launch(numbers, 2) == samples
    for pooling in (Pooling((5, 3, 6, 4), 2), Pooling((5, 3, 6, 4), 3)):
        kernels = OnHost(host, limit=150)
        assert_like_reference(
            kernels, awkward(pooling.shape, torch.float32), pooling.geometry, False
        )
        assert kernels.grid.launches == 3


def check_division(host):
    for divisor in (1, 2, 3, 7, 480, 641, 2**16 + 1, 2**29 + 1, 2**30 - 1, 2**30):
        last = (2**31 - 1) // divisor * divisor
        for n in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert host.quotient(n, divisor) == n // divisor


NVCC_WHEEL = [
    file.locate()
    for wheel in metadata.distributions(name="nvidia-cuda-nvcc")
    for file in wheel.files
    if file.parts == ("nvidia", f"cu{str(torch.version.cuda)[:2]}", "bin", "nvcc")
]


def test_nvcc_is_that_of_cuda_home_then_the_wheels_then_the_systems(tmp_path, monkeypatch):
    homes = [tmp_path / each for each in ("chosen", "nvidia/cu99", "system")]
    for home in homes:
        (home / "bin").mkdir(parents=True)
        (home / "bin" / "nvcc").touch()
    (tmp_path / "nvidia/__init__.py").touch()  # or CUDA 12's own package would come first
    monkeypatch.setenv("CUDA_HOME", str(homes[0]))
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(build._cpp_extension(), "CUDA_HOME", str(homes[2]))
    monkeypatch.setattr(torch.version, "cuda", "99.1")
    for home in homes:
        assert build.nvcc() == home / "bin" / "nvcc"
        build.nvcc().unlink()
    with pytest.raises(FileNotFoundError, match=r"cccl\]==99\.1\.\*"):
        build.nvcc()


@pytest.mark.skipif(not (NVCC_WHEEL or shutil.which("nvcc")), reason="needs nvcc")
def test_compiles_and_links_for_sm_80_and_sm_90_without_spills(compiler, tmp_path, monkeypatch):
    report = tmp_path / "report.txt"
    if torch.version.cuda is None or torch.cuda.is_available():
        # Without torch's CUDA libraries the binding cannot link; with a GPU it is in use already.
        targets = native.cuda_library([(8, 0), (9, 0)]).cuda_flags
        includes = ["-I", build.CSRC, "-isystem", Path(torch.__file__).parent / "include"]
        command = [shutil.which("nvcc") or build.nvcc(), "-std=c++20", "-O3", *targets, *includes]
        command += ["--expt-relaxed-constexpr"]
        command += ["-Xptxas=-v", "-shared", "-Xcompiler=-fPIC", build.CSRC / "cuda/launch.cu"]
        with report.open("w") as file:
            subprocess.run([*command, "-o", tmp_path / "kernels.so"], stderr=file, check=True)
    else:
        monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
        monkeypatch.setenv("UNPOOLX_BACKEND", "native")
        monkeypatch.delenv("CUDA_HOME", raising=False)
        assert NVCC_WHEEL in ([], [build.nvcc()])
        # The flags reach a shell, which is the one way to keep what nvcc says.
        assert native.cuda_library([(8, 0), (9, 0)], ["-Xptxas=-v", f"2>'{report}'"]).load()
        assert torch._C._dispatch_has_kernel_for_dispatch_key("unpoolx_cuda::spread", "CUDA")

    text = report.read_text()
    kernels = re.findall(r"Compiling entry function '\w+' for '(sm_\d+)'", text)
    assert kernels.count("sm_80") == kernels.count("sm_90") > 0
    memory = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", text)
    assert len(memory) >= len(kernels)
    assert set(memory) == {("0", "0")}
    assert "warning" not in text


def kernels_that(**faults):
    """The reference under the native ops' signatures, with some results spoiled."""

    def op(name):
        def run(*arguments):
            *tensors, flat, channels_last = arguments
            result = getattr(reference, name)(*tensors, Geometry.from_flat(flat), channels_last)
            return faults.get(name, lambda result: result)(result)

        return run

    return SimpleNamespace(**{name: op(name) for name in ("max_pool", "spread", "collect")})


def test_the_self_check_finds_faults_and_leaves_the_seed_alone():
    cpu, state = torch.device("cpu"), torch.get_rng_state()
    assert self_check.disagreement(kernels_that(), cpu) is None
    assert torch.equal(torch.get_rng_state(), state)
    for name, fault, named in (
        ("max_pool", lambda result: (result[0], result[1] ^ 1), "switches"),
        ("spread", lambda x: x.flip(-1), "spread"),
        ("collect", lambda y: y + (y.dtype == torch.int8), "collect for contiguous torch.int8"),
    ):
        assert named in self_check.disagreement(kernels_that(**{name: fault}), cpu)


def test_a_gpu_that_fails_the_self_check_falls_back_with_one_warning(monkeypatch):
    library = build.Library("cuda", [])
    monkeypatch.delenv("UNPOOLX_BACKEND", raising=False)
    monkeypatch.setattr(library, "_load_or_build", lambda: None)
    monkeypatch.setattr(native, "_library_for_these_gpus", lambda: library)
    monkeypatch.setattr(native, "_checked_gpus", set())
    monkeypatch.setattr(native, "disagreement", lambda *_: "wrong maxima")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    with pytest.warns(RuntimeWarning, match="self-check on cuda:0: wrong maxima") as caught:
        assert ops.backend("cuda:0") == ops.backend("cuda:0") == "reference"
    assert len(caught) == 1


@needs_gpu
@pytest.mark.usefixtures("native_backend")
def test_kernels_use_the_current_stream_and_never_wait_for_it():
    x = torch.zeros(2, 16, 32, 32, device="cuda")
    ops.max_pool2d(x, 2)
    # Capture fails on any wait, and misses work that is queued on another stream.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        restored = ops.max_unpool(*ops.max_pool2d(x, 2))
    x.normal_()
    graph.replay()
    assert_same(restored, ops.max_unpool(*ops.max_pool2d(x.cpu(), 2)))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.usefixtures("native_backend")
def test_kernels_run_on_the_tensors_gpu_whichever_is_current():
    x = torch.randn(2, 16, 32, 32)
    with torch.cuda.device(0):
        assert_same(ops.max_pool2d(x.to("cuda:1"), 2)[0], torch.max_pool2d(x, 2))
