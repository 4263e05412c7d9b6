"""Traces a model with torch.export, writes it as a program of torch's own operators, runs that."""

import gc
import io
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import Dim, ExportedProgram

from unpoolx.errors import UserError
from unpoolx.export.decompositions import decompose
from unpoolx.export.wrapper import ExportWrapper, Runner
from unpoolx.ops import torch_internals
from unpoolx.ops.fused.setting import fusion

Sizes = Mapping[int, int]  # by axis of the first input

METADATA = "metadata.json"
# A trace at an odd size assumes least. Some networks take only multiples of their stride.
ODD_SIZE, ROUND_SIZE = (225, 257), (256, 384)


def capture(wrapper: ExportWrapper) -> ExportedProgram:
    """The model's graph. Our ops in it are decomposed when it is written, which traces it again."""
    example = _blank(wrapper, ODD_SIZE)
    if not wrapper.takes(tensor[:1] for tensor in example):
        example = _blank(wrapper, ROUND_SIZE)
    dynamic = tuple(
        {axis: Dim.DYNAMIC for axis, size in enumerate(axes) if isinstance(size, str)}
        for axes in wrapper.inputs.values()
    )
    advice = " If the model needs fixed sizes, give size=[H,W] batch_size=N." * any(dynamic)
    with exporting("torch.export cannot trace this model." + advice), fusion(False):
        program = torch.export.export(wrapper, example, dynamic_shapes=(dynamic,))
    program.example_inputs = None  # torch 2.9 would make guards of them that cannot run
    for module in _graphs(program):
        decompose(module)
    return program


def _blank(wrapper: ExportWrapper, size: tuple[int, int]) -> tuple[Tensor, ...]:
    sizes: dict[int | str, int] = {"batch": 2, "height": size[0], "width": size[1]}
    shapes = ([int(sizes.get(axis, axis)) for axis in axes] for axes in wrapper.inputs.values())
    return tuple(torch.zeros(shape, dtype=wrapper.dtype) for shape in shapes)


def past_branches(program: ExportedProgram, series: Sequence[Sizes]) -> set[int]:
    """The places in a growing series of inputs where the model leaves a branch that was traced."""
    first = program.graph_signature.user_inputs[0]
    (shape,) = (node.meta["val"].shape for node in program.graph.nodes if node.name == first)
    dynamic = {axis: size.node for axis, size in enumerate(shape) if isinstance(size, torch.SymInt)}

    def holds(condition: Any, sizes: Sizes) -> bool:
        with suppress(ZeroDivisionError, TypeError):
            return bool(condition.subs({node.expr: sizes[axis] for axis, node in dynamic.items()}))
        return False

    guards = next((node.shape_env.guards for node in dynamic.values() if node.shape_env), [])
    return {
        next(place for place, sizes in enumerate(series) if not holds(condition, sizes))
        for condition in {guard.expr for guard in guards}
        if not holds(condition, series[-1]) and holds(condition, series[0])
    }


@contextmanager
def exporting(failure: str) -> Iterator[None]:
    """The settings for torch's exporters, whose errors become a `UserError`."""
    collecting = gc.isenabled()
    gc.disable()  # its passes over the tracers' objects take a quarter of the time
    try:
        with torch.no_grad(), torch_internals.size_oblivious(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own code
            yield
    except UserError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise UserError(f"{failure}\n{type(cause).__name__}: {str(cause).strip()}") from error
    finally:
        if collecting:
            gc.enable()


def to_program(program: ExportedProgram, metadata: Mapping[str, str]) -> bytes:
    content = io.BytesIO()
    with exporting("torch.export cannot save this model."):
        program = program.run_decompositions({})
        # torch notes that no map of the example was a single cell, and the like, and would refuse
        # other images for it. The agreement check shows whether the graph holds for them.
        program.example_inputs = None
        for size, bounds in program.range_constraints.items():
            program.range_constraints[size] = type(bounds)(0, bounds.unknown_int().upper)
        for module in _graphs(program):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # it holds this machine's paths
        torch.export.save(program, content, extra_files={METADATA: json.dumps(dict(metadata))})
    return content.getvalue()


def _graphs(program: ExportedProgram) -> list[fx.GraphModule]:
    return [each for each in program.graph_module.modules() if isinstance(each, fx.GraphModule)]


def runner(content: bytes) -> Runner:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        module = torch.export.load(io.BytesIO(content)).module()
    return lambda inputs: module(*inputs.values())
