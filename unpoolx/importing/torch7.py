"""Reads Torch7's binary format as data. Classes stay names, and Lua functions are skipped.

The package torchfile trusts a file's sizes and strides, so a damaged file makes it read outside
its memory.
"""

import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN = range(6)
FUNCTIONS = (6, 7, 8)
ELEMENTS = {"Byte": "u1", "Char": "i1", "Short": "i2", "Int": "i4", "Long": "i8"}
ELEMENTS |= {"Half": "f2", "Float": "f4", "": "f4", "Double": "f8"}  # "" is CudaTensor's
MAX_DIMENSIONS = 8


class Unusable(ValueError):
    """Its text continues a sentence that starts with the file's name."""


@dataclass(eq=False)
class Table:
    """A Lua table, or an object of the class `kind`. Lua's numbers are all floats."""

    kind: str = "table"
    fields: dict[Any, Any] = field(default_factory=dict)


def looks_like_torch7(content: bytes) -> bool:
    """Whether it starts with a table or an object, whose number is then 1."""
    return content[:8] in (struct.pack("<ii", TABLE, 1), struct.pack("<ii", OBJECT, 1))


def parse(content: bytes) -> Any:
    """Tensors are views, which may claim far more values than they store: check before copying."""
    try:
        return _Reader(content).value()
    except RecursionError:
        raise Unusable("is damaged: its tables nest too deeply") from None


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0
        self.numbered: dict[int, Any] = {}

    def value(self) -> Any:
        kind = self.number("i")
        if kind == NIL:
            return None
        if kind == NUMBER:
            return self.number("d")
        if kind == BOOLEAN:
            return bool(self.number("i"))
        if kind == STRING:
            return self.text()
        if kind not in (TABLE, OBJECT, *FUNCTIONS):
            raise self.damaged("is of no known type")
        index = self.number("i")
        if index not in self.numbered:
            table = self.numbered[index] = Table()  # at once, as its fields may refer to it
            if kind == TABLE:
                table.fields = {self.value(): self.value() for _ in range(self.number("i"))}
            elif kind == OBJECT:
                self.numbered[index] = self.instance(table)
            else:
                table.kind = "function"
                self.text(), self.value()  # its byte code and its upvalues
        return self.numbered[index]

    def instance(self, table: Table) -> Table | Tensor:
        name = self.text()
        table.kind = self.text() if name.startswith("V ") else name
        element = table.kind.removeprefix("torch.").removeprefix("Cuda")
        if element.endswith("Tensor") and element.removesuffix("Tensor") in ELEMENTS:
            return self.tensor()
        if element.endswith("Storage") and (code := ELEMENTS.get(element.removesuffix("Storage"))):
            stored = self.take(self.number("q") * np.dtype(code).itemsize)
            return torch.from_numpy(np.frombuffer(stored, f"<{code}").astype(code))
        if isinstance(own := self.value(), Table):
            table.fields = own.fields
        return table

    def tensor(self) -> Tensor:
        dimensions = self.number("i")
        if not 0 <= dimensions <= MAX_DIMENSIONS:
            raise self.damaged(f"has {dimensions} dimensions")
        sizes, strides = ([self.number("q") for _ in range(dimensions)] for _ in range(2))
        offset, storage = self.number("q") - 1, self.value()
        if not dimensions or not isinstance(storage, Tensor):
            return torch.empty(0)
        try:
            return storage.as_strided(sizes, strides, offset)
        except (RuntimeError, TypeError, ValueError):
            raise self.damaged(f"is a tensor of {sizes} that its storage cannot hold") from None

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def text(self) -> str:
        return self.take(self.number("i")).decode("latin-1")

    def take(self, size: int) -> bytes:
        start, left = self.position, len(self.content) - self.position
        if not 0 <= size <= left:
            raise Unusable(
                f"is cut short or damaged: byte {start:,} starts a part of {size:,} bytes, "
                f"and {left:,} are left"
            )
        self.position += size
        return self.content[start : self.position]

    def damaged(self, problem: str) -> Unusable:
        return Unusable(f"is damaged: the value before byte {self.position:,} {problem}")
