"""Which backend runs a primitive: the device's native kernels, or plain torch."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from . import pointwise, reference, stock
from .build import Library, forced_backend
from .geometry import Geometry
from .self_check import DTYPES, disagreement

_CPU_SOURCES = ["cpu/ops.cpp", "cpu/spread.cpp", "cpu/collect.cpp", "cpu/max_pool.cpp"]
# The kernels are vectorised by hand, so -O3 would only lengthen the build. Most of the build goes
# on the types that few people use on a CPU, so those wait for their first use. Hidden symbols keep
# each library to its own kernels.
_CPU_FLAGS = ["-O2", "-fvisibility=hidden"]
CPU_LIBRARY = Library("cpu", _CPU_SOURCES, [*_CPU_FLAGS, "-DUNPOOLX_FLOAT32_ONLY"])
CPU_ALL_TYPES = Library("cpu_all_types", _CPU_SOURCES, _CPU_FLAGS)
_checked_gpus: set[int] = set()


def cuda_library(capabilities: Iterable[tuple[int, int]], flags: Iterable[str] = ()) -> Library:
    """The CUDA kernels for GPUs of these compute capabilities."""
    archs = sorted({f"{major}{minor}" for major, minor in capabilities})
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    return Library("cuda", ["cuda/launch.cu", "cuda/ops.cpp"], cuda_flags=[*targets, *flags])


def backend(device: str | torch.device = "cpu") -> str:
    """The backend that runs the ops on `device`: "native" or "reference".

    The first call for a device builds its kernels, unless they are cached.
    """
    return "reference" if _kernels(torch.device(device)) is None else "native"


def max_pool(x: Tensor, geometry: Geometry, channels_last: bool) -> tuple[Tensor, Tensor]:
    if kernels := kernels_for(x):
        return kernels.max_pool.default(x, geometry.flat(), channels_last)
    return _plain(geometry).max_pool(x, geometry, channels_last)


def spread(x: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    if not stock.are_indices(packed) and (kernels := kernels_for(x)):
        return kernels.spread.default(x, packed, geometry.flat(), channels_last)
    return _plain(geometry, packed).spread(x, packed, geometry, channels_last)


def collect(x: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    if not stock.are_indices(packed) and (kernels := kernels_for(x)):
        return kernels.collect.default(x, packed, geometry.flat(), channels_last)
    return _plain(geometry, packed).collect(x, packed, geometry, channels_last)


def _plain(geometry: Geometry, switches: Tensor | None = None) -> Any:
    if stock.are_indices(switches):
        return stock
    return pointwise if pointwise.suits(geometry) else reference


def kernels_for(x: Tensor) -> Any:
    if x.dtype not in DTYPES or x.dim() > 5:
        return None
    if x.is_cpu and x.dtype != torch.float32:
        return torch.ops.unpoolx_cpu_all_types if CPU_ALL_TYPES.load() else None
    return _kernels(x.device)


def _kernels(device: torch.device) -> Any:
    """The namespace of the device's native ops, or None."""
    if device.type == "cpu":
        return torch.ops.unpoolx_cpu if CPU_LIBRARY.load() else None
    # ROCm calls its GPUs "cuda" too.
    if device.type == "cuda" and torch.version.cuda and torch.cuda.is_available():
        return _cuda_kernels(torch.cuda.current_device() if device.index is None else device.index)
    if forced_backend() == "native" and device.type != "meta":
        raise RuntimeError(f"UNPOOLX_BACKEND is native, but there are no kernels for {device} here")
    return None


def _cuda_kernels(index: int) -> Any:
    library = _library_for_these_gpus()
    if index not in _checked_gpus and library.load():
        if torch.cuda.is_current_stream_capturing():
            return None  # the check waits for the GPU, which a CUDA graph cannot record
        if fault := disagreement(torch.ops.unpoolx_cuda, torch.device("cuda", index)):
            library.reject(f"failed their self-check on cuda:{index}: {fault}")
        _checked_gpus.add(index)
    return torch.ops.unpoolx_cuda if library.load() else None


@functools.cache
def _library_for_these_gpus() -> Library:
    return cuda_library(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))
