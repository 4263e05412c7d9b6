"""Writes a traced model as ONNX through torch.onnx.export, and runs such a file in ONNX Runtime."""

import operator
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from unpoolx.errors import UserError
from unpoolx.export.program import exporting
from unpoolx.export.wrapper import ExportWrapper, Runner

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it when it is imported
try:
    import onnx_ir as ir
    import onnxruntime
    from onnx_ir.passes import common as passes
    from onnxscript import opset18, optimizer, rewriter

    from unpoolx.export import rewrites
except ImportError as error:
    raise UserError(
        f"ONNX export needs the packages onnx, onnxruntime and onnxscript ({error}). Install them "
        "with `pip install onnx onnxruntime onnxscript` (the extra unpoolx[onnx]), or write "
        "out=FILE.pt2."
    ) from error

RUNTIMES = list(rewrites.TUNING)
OPSET, IR_VERSION = 18, 8  # the oldest that torch writes, so that old runtimes open the file
MAX_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the nodes


def convert(program: ExportedProgram, wrapper: ExportWrapper) -> ir.Model:
    """The plain graph, with its constants and BatchNorm folded."""
    if sum(tensor.nbytes for tensor in wrapper.parameters()) > MAX_BYTES:
        raise UserError("An ONNX file holds at most 2 GB of weights. Use out=FILE.pt2.")
    with exporting("torch.onnx.export cannot convert this model. out=FILE.pt2 may serve."):
        converted = torch.onnx.export(
            program,
            input_names=list(wrapper.inputs),
            output_names=list(wrapper.outputs),
            opset_version=OPSET,
            custom_translation_table={operator.floordiv: _floor_divide},
            optimize=False,
            verbose=False,
        )
        assert converted is not None
        model = converted.model
        optimizer.optimize_ir(model, input_size_limit=MAX_BYTES)
    for rule in rewrites.COMMON:
        rewriter.rewrite(model, [rule])
    declared = [*wrapper.inputs.values(), *wrapper.outputs.values()]
    for value, axes in zip([*model.graph.inputs, *model.graph.outputs], declared, strict=True):
        value.shape = ir.Shape(axes)
    model.graph.name = wrapper.model.name
    return model


def _floor_divide(size: Any, divisor: Any) -> Any:
    """torch's own rounds a negative size towards zero, which breaks `-(-size // 2)`."""
    return opset18.Div(opset18.Sub(size, opset18.Mod(size, divisor)), divisor)


def to_onnx(model: ir.Model, metadata: Mapping[str, str], runtime: str) -> bytes:
    model = model.clone()
    for rule in rewrites.TUNING[runtime]:
        rewriter.rewrite(model, [rule])
    ir.passes.Sequential(
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # they hold this machine's paths
    )(model)
    model.ir_version, model.producer_name, model.producer_version = IR_VERSION, "unpoolx", None
    model.metadata_props.update(metadata)
    proto = ir.to_proto(model)
    # Runtimes plan memory by these sizes, which the trace may have taken to be equal in error.
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        del value.metadata_props[:]
    return proto.SerializeToString()


def runner(content: bytes) -> Runner:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised, too
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch runs between
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def run(inputs: Mapping[str, Tensor]) -> list[Tensor]:
        outputs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        return [torch.from_numpy(output) for output in outputs]

    return run
