"""The process's memory settings. Commands apply them; importing the library never does."""

import ctypes
import gc
import importlib
import os
import platform
import sys
from types import ModuleType

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_heap_pages() -> None:
    """Have glibc reuse freed memory rather than hand it back to the kernel.

    By default every large tensor is mapped afresh, and faulting its pages in can cost more than
    the arithmetic on it. A user's own allocator settings are left alone.
    """
    tuned = "malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ
    )
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never trim


def bound_plan_caches() -> None:
    """Keep 256 convolution plans, not 1024: images of mixed sizes would go on adding to them.

    oneDNN and torch's wrapper of it each read their variable at the first convolution.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "256")


def import_for_good(name: str) -> ModuleType:
    """Import a module, and keep the garbage collector from scanning what that made.

    torch's objects live as long as the process, and the passes over them, during the import and
    at exit, are a large part of a short command.
    """
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
