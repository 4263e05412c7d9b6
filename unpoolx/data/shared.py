"""Memory that a data set shares with its loader workers, however they are started."""

import ctypes
import math
from collections.abc import Callable
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np

KEPT_BYTES = 256 << 20  # of each split's images


class SharedBytes:
    """A uint8 array, at first zero.

    Unlike a shared tensor it falls back on a temporary file where /dev/shm is small, as in Docker.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.memory: Any = RawArray(ctypes.c_uint8, math.prod(shape))

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.memory, np.uint8).reshape(self.shape)

    def __getstate__(self) -> dict[str, Any]:
        # Only a process that is being started can be handed the memory itself.
        return vars(self) | ({} if get_spawning_popen() else {"memory": bytearray(self.memory)})


class ImageCache:
    """Keeps the first of `count` images of this shape that fit `KEPT_BYTES`, once they are read.

    It needs no lock: processes that read the same image write the same bytes.
    """

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        count = min(count, KEPT_BYTES // math.prod(shape))
        self.images, self.is_kept = SharedBytes((count, *shape)), SharedBytes((count,))

    def get(self, index: int, read: Callable[[int], np.ndarray]) -> np.ndarray:
        """An array of the caller's own."""
        images, is_kept = self.images.array, self.is_kept.array
        has_place = 0 <= index < len(images)
        if has_place and is_kept[index]:
            return images[index].copy()
        image = read(index)
        if has_place and image.shape == images.shape[1:]:
            images[index] = image
            is_kept[index] = 1
        return image
