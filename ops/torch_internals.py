"""Every use of torch's private names.

If a release of torch lacks one, all layers count as hooked and all calls as transformed. Nothing
is fused then, and the ops take their most general route.
"""

import copy
import importlib
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

# A module's attributes that hold its parameters, buffers and children.
TABLES = ("_parameters", "_buffers", "_modules")
# A module for which one of these is set does more, when called, than its `forward`.
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# The attribute by which a module's `compile()` takes over its calls.
CALL_SLOT = "_compiled_call_impl"
# Beside `forward`, the methods that a call of one of torch's layers goes through.
PRIVATE_METHODS = ("_call_impl", "_conv_forward", "_output_padding", "_check_input_dim")

_complete = True


def transforms_active() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return (
        not _complete
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def multiplies_bfloat16() -> bool:
    """Whether the CPU has AVX-512's bfloat16 products, and ATEN_CPU_CAPABILITY allows them."""
    supported = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and supported()


def tangents_flow() -> bool:
    """Whether an op that runs now may be asked for its forward-mode derivative."""
    return _complete and forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()


def calls_are_intercepted() -> bool:
    """Whether something, such as a FLOP counter or torch.fx, sees every op or every layer."""
    return bool(
        nn.Module.__call__ is not nn.Module._wrapped_call_impl
        or torch._C._len_torch_dispatch_stack()
        or (torch._C._len_torch_function_stack() and _has_function_mode())
    )


def _has_function_mode() -> bool:
    """A default device is a mode too, but changes no layer."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode).__module__ != "torch.utils._device" for mode in modes)


def is_batched_gradient(grad: Tensor) -> bool:
    functorch = torch._C._functorch
    return torch._C._are_functorch_transforms_active() or functorch.is_legacy_batchedtensor(grad)


def in_activation_checkpoint() -> bool:
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks is not None and getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint"


def version(x: Tensor) -> int:
    """How often `x` has been changed in place."""
    return x._version


def has_global_hooks() -> bool:
    return not _complete or bool(nn.modules.module._has_any_global_hook())


def has_hooks(module: nn.Module) -> bool:
    """Whether `module` has hooks, a patched `forward` or a compiled one, and so must be called."""
    return has_global_hooks() or bool(
        "forward" in module.__dict__
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _is_compiled(module._compiled_call_impl)
    )


def _is_compiled(call: Any) -> bool:
    return call is not None and not isinstance(call, CallOverride)


class CallOverride:
    """Takes over the calls of one module, whose class stays as it is."""

    def __init__(self, module: nn.Module) -> None:
        self.module = weakref.ref(module)

    def call(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """What `module(*args, **kwargs)` does instead of `plain_call`."""
        raise NotImplementedError

    @classmethod
    def install(cls, module: nn.Module | None) -> Any:
        """A module that its owner has compiled stays so."""
        if module is None or not _complete or _is_compiled(vars(module).get(CALL_SLOT)):
            return None
        # Copies and pickles lose the slot. They keep the second entry, which installs both.
        override = vars(module)[CALL_SLOT] = vars(module)["_call_override"] = cls(module)
        return override

    def __reduce__(self) -> tuple[Any, ...]:
        return self.install, (self.module(),)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return plain_call(self.module(), *args, **kwargs)
        # torch does not pass the module that is being called. It need not be `self.module`:
        # DataParallel and meta-learning libraries clone a module by copying its `__dict__`.
        return self.call(sys._getframe(1).f_locals["self"], *args, **kwargs)


def plain_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`module`'s hooks and `forward`."""
    return module._call_impl(*args, **kwargs)


def children_by_name(module: nn.Module) -> dict[str, Any]:
    """The module's own table of its children. Changes to it change the module."""
    return module._modules


def shallow_copy(module: nn.Module) -> Any:
    """A module that shares everything with `module`, but whose children can be replaced."""
    clone = copy.copy(module)
    clone._modules = dict(module._modules)
    return clone


def size_oblivious() -> AbstractContextManager[Any]:
    """Trace without assuming that a size is above 1, as `torch.onnx.export` does."""
    config = importlib.import_module("torch.fx.experimental._config")
    return config.patch(backed_size_oblivious=True)


def assume_constant_result(function: Callable[[], bool]) -> Callable[[], bool]:
    """What `torch.compiler`'s function does, without its second of importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@assume_constant_result
def is_exporting() -> bool:
    """Asked outside the trace: inside it, torch 2.9 says yes under `torch.compile` too."""
    return torch.compiler.is_exporting()


def register_pytree(
    kind: type, field: str, context: Callable[[Any], Any], rebuild: Callable[..., Any], name: str
) -> None:
    """Let `torch.func` and `torch.export` look into a class whose only tensor is `field`."""
    with suppress(ImportError, AttributeError):
        pytree = importlib.import_module("torch.utils._pytree")
        key = pytree.GetAttrKey(field)
        pytree.register_pytree_node(
            kind,
            lambda value: ([getattr(value, field)], context(value)),
            rebuild,
            flatten_with_keys_fn=lambda value: ([(key, getattr(value, field))], context(value)),
            serialized_type_name=name,
        )


class _Probe(CallOverride):
    def call(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return plain_call(module, module)


try:
    with torch.inference_mode(False):
        _tensor, _layer = torch.empty(0), nn.Identity()
    version(_tensor), has_hooks(_layer), [vars(_layer)[name] for name in TABLES]
    transforms_active(), calls_are_intercepted(), _has_function_mode(), in_activation_checkpoint()
    is_batched_gradient(_tensor), torch._C._is_fwd_grad_enabled()
    _Probe.install(_layer)
    _complete = nn.Module._wrapped_call_impl(_layer, None) is _layer
except (AttributeError, KeyError, TypeError):
    _complete = False
