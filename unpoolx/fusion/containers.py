"""The containers that blocks are built from. Each fuses what it recognises and calls the rest."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.fusion import recognise
from unpoolx.fusion.groups import Extras, Group
from unpoolx.fusion.guards import cached
from unpoolx.fusion.plan import execute, plan
from unpoolx.fusion.recognise import is_stock, runs_as
from unpoolx.ops.fused.recompute import forget
from unpoolx.ops.torch_internals import children_by_name, has_hooks


class Sequential(nn.Sequential):
    """An `nn.Sequential` that takes named layers, and keeps their names when it is edited.

    What a pooling returns beside its map is returned beside the result. Inputs after the first go
    to the decoder among the layers.
    """

    def __init__(self, *layers: Any, **named: nn.Module) -> None:
        super().__init__(*layers)
        for name, layer in named.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor, *extras: Any) -> Any:  # type: ignore[override]
        return self._execute(cached(self, plan), x, extras)

    def _execute(self, groups: list[Group], x: Tensor, extras: Extras) -> Any:
        # The caller and the hooks may edit maps unseen, so backward must not remake those.
        y = execute(groups, forget(x), extras)
        return forget(y) if has_hooks(self) else y

    # torch's versions of these take the layers' names for their positions. They would change the
    # state dict's keys, or replace the layer that has the next number.

    def insert(self, index: int, module: nn.Module) -> Any:
        children = children_by_name(self)
        later = list(children)[index:]
        self.append(module)
        for name in later:
            children[name] = children.pop(name)
        return self

    def append(self, module: nn.Module) -> Any:
        number = len(self)
        while hasattr(self, str(number)):
            number += 1
        self.add_module(str(number), module)
        return self

    def extend(self, sequential: Iterable[nn.Module]) -> Any:
        for module in list(sequential):  # which may be `self`
            self.append(module)
        return self

    def __iadd__(self, other: Any) -> Any:
        return self.extend(nn.Sequential() + other)  # with torch's check of `other`

    def __imul__(self, other: int) -> Any:
        return self.extend(list(self * other)[len(self) :])

    def __delitem__(self, index: int | slice) -> None:
        names = list(children_by_name(self))
        for name in names[index] if isinstance(index, slice) else [names[index]]:
            delattr(self, name)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential(OrderedDict(list(children_by_name(self).items())[index]))
        return super().__getitem__(index)


class Residual(Sequential):
    """A `branch` of layers, among which an `AddShortcut` adds the result of the `shortcut` layers.

    Both start from the block's input. A decoder or a pooling belongs in the shortcut.
    """

    takes_extra_inputs = False

    def __init__(
        self, branch: Mapping[str, nn.Module], shortcut: Mapping[str, nn.Module] | None = None
    ) -> None:
        super().__init__(**branch, **(shortcut or {}))
        self.shortcut_names = set(shortcut or ())

    def forward(self, x: Tensor, *extras: Any) -> Any:  # type: ignore[override]
        main = self.main(x, *extras)
        if not isinstance(main, tuple):
            return self.branch(x, add=main)
        return self.branch(x, add=main[0]), *main[1:]

    def main(self, x: Tensor, *extras: Any) -> Any:
        """The result of the `shortcut` layers, which ENet's paper calls the main branch."""
        return self._execute(cached(self, _plan_paths)[0], x, extras) if self.shortcut_names else x

    def branch(self, x: Tensor, add: Tensor) -> Tensor:
        """The result of the `branch` layers, whose `AddShortcut` adds `add`."""
        return self._execute(cached(self, _plan_paths)[1], x, (add,))

    def append(self, module: nn.Module) -> Any:
        """The new layer ends the branch, even under the name of a deleted shortcut layer."""
        self.shortcut_names = self.shortcut_names & children_by_name(self).keys()
        return super().append(module)

    def insert(self, index: int, module: nn.Module) -> Any:
        """The new layer joins the path of the one that it goes in front of."""
        before = list(children_by_name(self))
        super().insert(index, module)
        if self.shortcut_names.intersection(before[index:][:1]):
            self.shortcut_names |= children_by_name(self).keys() - before
        return self


def _plan_paths(block: Residual) -> tuple[list[Group], list[Group]]:
    children = children_by_name(block).items()
    shortcut = [layer for name, layer in children if name in block.shortcut_names]
    branch = [layer for name, layer in children if name not in block.shortcut_names]
    return plan(shortcut), plan(branch)


class OutputSize(NamedTuple):
    """Stands for the switches where there was no pooling to undo: the size to go up to."""

    input_size: tuple[int, ...]


class UpConv(Sequential):
    """Doubles the size by `decoder`, then convolves at that size. `conv` has no padding."""

    def __init__(self, decoder: nn.Module, conv: nn.Conv2d) -> None:
        before, after = conv.kernel_size[0] // 2, (conv.kernel_size[0] - 1) // 2
        super().__init__(decoder=decoder, pad=nn.ZeroPad2d((before, after) * 2), conv=conv)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if len(self) == 3:
            decoder, pad, conv = self
            if (
                runs_as(decoder, ops.ZeroUnpool)
                and is_stock(pad, nn.ZeroPad2d)
                and is_stock(conv, nn.Conv2d)
                and (conv.stride, conv.padding, conv.dilation) == ((1, 1), (0, 0), (1, 1))
                and conv.groups == 1
                and pad.padding == (conv.kernel_size[0] // 2, (conv.kernel_size[1] - 1) // 2) * 2
                and decoder.factor == 2
            ):
                # Three inputs in four would be zero, and a transposed convolution never visits
                # them. It is torch's own op, so it serves on every device and in exports.
                before, after = pad.padding[:2]
                weight = conv.weight.transpose(0, 1).flip(2, 3)
                return F.conv_transpose2d(x, weight, conv.bias, 2, after, int(before == after))
        return super().forward(x, OutputSize((2 * x.shape[-2], 2 * x.shape[-1])))


recognise.register(Sequential, Residual)
recognise.SEQUENCES.append(Sequential)
recognise.RESIDUALS.append(Residual)
