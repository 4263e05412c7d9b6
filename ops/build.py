"""Native libraries that are compiled on first use and cached."""

import contextlib
import functools
import hashlib
import importlib.util
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

CSRC = Path(__file__).resolve().parent / "csrc"

# By torch's name for the CPU, so ATEN_CPU_CAPABILITY chooses for both. NEON needs no flag.
_AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2"]
_INSTRUCTION_SETS = {
    "AVX2": _AVX2,
    "AVX512": [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
_MISSING = {  # by what the build says
    r"'(c?std\w+|algorithm|atomic|memory|string|vector)(\.h)?' file not found|find -lstdc\+\+": (
        "The C++ library's files are missing. Install g++ (gcc-c++ on Fedora), whose libstdc++ "
        "Clang uses too. On macOS, run xcode-select --install."
    ),
    r"omp\.h'? file not found": "OpenMP's header is missing. Install libomp.",
    r"Ninja is required": "Install it with: pip install ninja",
}


def forced_backend() -> str | None:
    """The backend that UNPOOLX_BACKEND asks for, if any."""
    name = os.environ.get("UNPOOLX_BACKEND")
    if name and name not in ("native", "reference"):
        raise ValueError(f'UNPOOLX_BACKEND must be "native", "reference" or unset, got {name!r}')
    return name or None


def cache_folder() -> Path:
    if root := os.environ.get("TORCH_EXTENSIONS_DIR"):
        return Path(root) / "unpoolx"
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache) / "torch_extensions" / "unpoolx"


def compiler_flags() -> list[str]:
    """Optimisation, threads and this CPU's instructions. torch chooses the C++ standard."""
    if sys.platform == "darwin":
        # Apple's compiler has no -fopenmp of its own; torch ships the header and the runtime.
        openmp = ["-Xpreprocessor", "-fopenmp"]
    else:
        openmp = ["-fopenmp-simd"]  # threads come from torch's own runtime: see csrc/parallel.h
    return ["-O3", *openmp, *_INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), [])]


class Library:
    """C++ or CUDA sources that register torch ops when loaded.

    `sources` are paths under `root`, which is also on the include path. Their file names must
    differ. `flags` go to the C++ compiler after `compiler_flags()`, and `cuda_flags` to nvcc.
    If they define a Python module too, `module` names it, and it is imported as `imported`.
    """

    def __init__(
        self,
        name: str,
        sources: Sequence[str],
        flags: Sequence[str] = (),
        cuda_flags: Sequence[str] = (),
        root: Path = CSRC,
        module: str | None = None,
    ) -> None:
        self.module = module
        self.imported: Any = None
        self.name = name
        self.root = root
        self.sources = [root / source for source in sources]
        self.flags = list(flags)
        self.cuda_flags = list(cuda_flags)
        self._loaded = False
        self._failure: str | None = None
        self._lock = threading.Lock()

    def load(self) -> bool:
        """Whether the library's ops can be used, building it first if need be.

        A failure warns once, or raises if UNPOOLX_BACKEND is "native". Under "reference" nothing
        is built and the answer is no.
        """
        forced = forced_backend()
        if forced == "reference":
            return False
        if not self._loaded and self._failure is None:
            with self._lock:
                if not self._loaded and self._failure is None:
                    try:
                        self._load_or_build()
                        self._loaded = True
                    except Exception as error:  # toolchains fail in many ways, and none is fatal
                        self.reject(f"could not be built: {_cause(error)}")
        if self._failure is not None and forced == "native":
            raise RuntimeError(f"UNPOOLX_BACKEND is native, but {self._failure}")
        return self._failure is None

    def reject(self, reason: str) -> None:
        """Stop using the library in this process, and say why."""
        self._failure = f"the native {self.name} kernels {reason}"
        if forced_backend() != "native":
            warnings.warn(
                f"unpoolx: {self._failure}\nPlain torch runs instead, with the same results but "
                "slower. UNPOOLX_BACKEND=reference chooses that without this warning.",
                RuntimeWarning,
                stacklevel=2,
            )

    def key(self) -> str:
        """A digest of all that the binary depends on; not of where the sources lie."""
        flags = compiler_flags() + self.flags + self.cuda_flags
        if self.module:
            flags.append(sysconfig.get_config_var("SOABI"))
        system = sys.platform, platform.machine(), platform.libc_ver(), os.environ.get("CXX")
        digest = hashlib.sha256(
            repr((torch.__version__, torch.version.git_version, flags, system)).encode()
        )
        for file in self._files():
            digest.update(file.name.encode() + b"\0" + file.read_bytes() + b"\0")
        return digest.hexdigest()[:16]

    def _files(self) -> list[Path]:
        """The sources, and the headers that they reach through `#include "..."`."""
        files = list(self.sources)
        for file in files:
            text = file.read_text(encoding="utf-8")
            for name in re.findall(r'^\s*#\s*include\s*"([^"]+)"', text, re.MULTILINE):
                places = [(folder / name).resolve() for folder in (file.parent, self.root)]
                header = next((place for place in places if place.is_file()), None)
                if header is not None and header not in files:
                    files.append(header)
        return files

    def _binary(self) -> Path:
        stem = f"{self.name}_{self.key()}"
        return cache_folder() / stem / f"{stem}.so"

    def _load_or_build(self) -> None:
        binary = self._binary()
        stem, folder = binary.stem, binary.parent
        if self._try_to_load(binary):
            return
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            _say(f"cannot write to {folder}; set TORCH_EXTENSIONS_DIR to keep the build")
            with tempfile.TemporaryDirectory() as scratch:
                self._build(stem, Path(scratch))
            return

        # The system drops this lock when its holder dies, and a binary appears only when whole.
        lock = FileLock(folder / "build.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            _say(f"waiting for another process to build the {self.name} kernels")
            lock.acquire()
        try:
            if self._try_to_load(binary):
                return
            for abandoned in folder.glob("scratch-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix="scratch-", dir=folder) as scratch:
                self._build(stem, Path(scratch)).replace(binary)
        finally:
            lock.release()

    def _build(self, stem: str, scratch: Path) -> Path:
        """Compile in `scratch` and load the result. Returns its path."""
        if sys.platform == "win32":
            raise RuntimeError("they need GCC or Clang, on Linux (WSL included) or macOS")
        cpp_extension = _cpp_extension()
        compiler = cpp_extension.get_cxx_compiler()
        if shutil.which(compiler.split()[0]) is None:
            raise RuntimeError(f"found no C++ compiler {compiler!r}; install g++, or set CXX")
        includes, link_flags = [str(self.root)], []
        finding_nvcc: Any = contextlib.nullcontext()
        if any(source.suffix == ".cu" for source in self.sources):
            from unittest import mock  # torch reads CUDA_HOME once, on import

            finding_nvcc = mock.patch.object(cpp_extension, "CUDA_HOME", str(nvcc().parents[1]))
            toolkit = _cuda_toolkit()
            includes.append(str(toolkit / "include"))
            link_flags += [f"-L{scratch}", f"-L{toolkit / 'lib64'}"]
            for runtime in list(toolkit.glob("lib/libcudart.so.*"))[:1]:
                (scratch / "libcudart.so").symlink_to(runtime)  # a name that wheels lack
        _say(
            f"compiling the {self.name} kernels, which can take a minute; "
            f"they are then kept in {cache_folder()}"
        )
        start = time.monotonic()
        with _ninja_on_path(), finding_nvcc:
            path = cpp_extension.load(
                f"unpoolx_{stem}",
                [str(source) for source in self.sources],
                extra_cflags=compiler_flags() + self.flags,
                extra_cuda_cflags=["-O3", *self.cuda_flags],
                extra_ldflags=link_flags,
                extra_include_paths=includes,
                build_directory=str(scratch),
                is_python_module=False,
            )
        _say(f"compiled the {self.name} kernels in {time.monotonic() - start:.0f} s")
        self._import(Path(path))
        return Path(path)

    def _try_to_load(self, binary: Path) -> bool:
        """Load a cached binary. One that is missing or damaged is simply built again."""
        try:
            torch.ops.load_library(str(binary))
        except OSError:
            return False
        self._import(binary)
        return True

    def _import(self, binary: Path) -> None:
        if self.module:
            spec: Any = importlib.util.spec_from_file_location(self.module, binary)
            self.imported = importlib.util.module_from_spec(spec)


def build_together(*libraries: Library) -> None:
    """Build those that are not cached side by side: each has one long file, and idles a core."""
    missing = [
        each for each in libraries if not (each._loaded or each._failure or each._binary().exists())
    ]
    if len(missing) < 2 or forced_backend() == "reference":
        return
    _cpp_extension()
    try:
        with _ninja_on_path(), ThreadPoolExecutor() as pool:
            list(pool.map(Library.load, missing))
    except KeyboardInterrupt:  # which stopped the compilers too, through no fault of theirs
        for each in missing:
            each._failure = None
        raise


@functools.cache
def _cpp_extension() -> ModuleType:
    """torch's builder, which is slow to import and then remarks on CUDA even to CPU users."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    before, logger.disabled = logger.disabled, True
    try:
        from torch.utils import cpp_extension
    finally:
        logger.disabled = before
    return cpp_extension


def nvcc() -> Path:
    """That of CUDA_HOME; or else the wheel's, which matches torch's CUDA; or else the system's."""
    major = (torch.version.cuda or "").partition(".")[0]
    wheels = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", ())
    homes = [os.environ.get("CUDA_HOME"), *(Path(each, f"cu{major}") for each in wheels)]
    for home in filter(None, [*homes, _cpp_extension().CUDA_HOME]):
        if (found := Path(home, "bin", "nvcc")).exists():
            return found
    raise FileNotFoundError(
        "found no nvcc. If torch is for CUDA 13, pip install 'cuda-toolkit[nvcc,cccl]=="
        f"{torch.version.cuda}.*', as unpoolx's extra `cuda` does. Otherwise install the CUDA "
        "toolkit, and set CUDA_HOME."
    )


def _cuda_toolkit() -> Path:
    """Where nvcc says it is installed, which is elsewhere if it is a wrapper script."""
    plan = subprocess.run([nvcc(), "--dryrun", "-c", "any.cu"], capture_output=True, text=True)
    top = re.search(r"^#\$ TOP=(.+)$", plan.stderr, re.MULTILINE)
    return Path(top[1] if top else nvcc().parents[1]).resolve()


@contextlib.contextmanager
def _ninja_on_path() -> Iterator[None]:
    """pip puts ninja beside Python, which is not on PATH unless the environment is activated."""
    before = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = os.pathsep.join([before, sysconfig.get_path("scripts")])
    try:
        yield
    finally:
        os.environ["PATH"] = before


def _cause(error: Exception) -> str:
    """The compiler's complaints, without the pages of commands around them."""
    lines = str(error).strip().splitlines()
    complaints = [line for line in lines if re.search(r"error:|fatal|not found|cannot find", line)]
    hints = [hint for sign, hint in _MISSING.items() if re.search(sign, str(error))]
    shown = [line[:400] for line in complaints[:8] or lines[-4:]]
    return "\n".join(shown + hints) or repr(error)


def _say(message: str) -> None:
    tqdm.write(f"unpoolx: {message}", file=sys.stderr)  # above a progress bar, if there is one
