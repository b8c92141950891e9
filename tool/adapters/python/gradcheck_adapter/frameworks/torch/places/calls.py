"""Sees each call that PyTorch code makes: ops, custom Functions, and the constructors that no mode sees."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.utils.checkpoint
from torch.overrides import TorchFunctionMode

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.sites import Frame, Site, Stack, folder_of, frames_from

from ..applying import BoundApplies, is_in_custom_forward
from ..freeing import is_freed

TORCH = (folder_of(torch),)
# A cut that torch makes elsewhere, as in a distribution, is named as a library's.
PASSING_ON = tuple(
    folder_of(torch, part)
    for part in (
        *("overrides.py", "_tensor.py", "_ops.py", "_jit_internal.py", "_compile.py", "_dynamo", "_library"),
        *("autograd", "amp", "utils", "nn/parameter.py", "nn/modules/module.py", "nn/modules/container.py"),
    )
)
WRITING_OPERATORS = {f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow matmul".split()}
quietly = torch._C.DisableTorchFunction


def site_here() -> Site:
    return Site.of(map(Frame.running, frames_from(inspect.currentframe())), TORCH)


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def storage_of(tensor: Native) -> int | None:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    is_plain = is_plain and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return int(tensor.untyped_storage()._cdata) if is_plain else None


def copy_of(tensor: Native) -> Native:
    if storage_of(tensor) is not None and is_freed(tensor):  # To read it would end the process.
        raise RuntimeError("a tensor's storage has been freed")
    return tensor.detach().clone()


def leaves_of(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, dict)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves_of(item)]
    return [value]


def floats_in(value: Any) -> list[Native]:
    return list({id(leaf): leaf for leaf in leaves_of(value) if is_float(leaf)}.values())


def name_of(op: Any) -> str:
    name = getattr(op, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(op.__self__, "__name__", "") + "=" * (name == "__set__")
    return str(name).partition(".")[0]


class Call(NamedTuple):
    name: str
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    custom: Any = None  # The class, for a Function.

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    def floats(self) -> list[Native]:
        return floats_in([self.args, self.kwargs])

    def written(self) -> list[Native]:
        name, first = self.name, [*self.args, *self.kwargs.values()][:1]
        if self.custom or name in ("detach_", "requires_grad_"):
            return []
        if name in WRITING_OPERATORS or name in ("__setitem__", "data=") or self.kwargs.get("inplace"):
            return floats_in(first)
        return floats_in(first if name.endswith("_") and not name.endswith("__") else self.kwargs.get("out"))


class Rule(NamedTuple):
    name: str
    definition: Frame | None

    @classmethod
    def of(cls, custom: Any, method: str = "backward") -> Rule:
        if method == "backward" and custom.backward is torch.autograd.Function.backward:
            method = "vjp"
        function = getattr(custom, method)
        # torch.library makes a Function around the user's formula.
        for cell in getattr(function, "__closure__", None) or ():
            if formula := getattr(cell.cell_contents, "_backward_fn", None):
                op = inspect.getclosurevars(function).nonlocals.get("op")
                return cls(getattr(op, "_opname", custom.__name__), Frame.defining(formula))
        return cls(custom.__name__, Frame.defining(function))

    def is_torchs(self) -> bool:
        return self.definition is None or self.definition.file.startswith(TORCH)


@functools.cache
def opened(op: Any) -> Any:
    """A mode sees a function of `torch.nn.functional` as one op. This is a copy of one that holds a cut, whose own
    calls are seen."""
    is_functional = isinstance(op, types.FunctionType) and op.__globals__ is vars(torch.nn.functional)
    if not is_functional or not {"detach", "no_grad"} & set(op.__code__.co_names):
        return None
    asks = {name: lambda *_: False for name in op.__globals__ if name.startswith("has_torch_function")}
    copy = types.FunctionType(op.__code__, {**op.__globals__, **asks}, op.__name__, op.__defaults__, op.__closure__)
    copy.__kwdefaults__ = op.__kwdefaults__
    return copy


def no_checkpoint(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


class Calls(TorchFunctionMode):  # type: ignore[misc]
    """Calls `meet` in place of each op. What a custom Function does inside is its own affair, and so is a backward
    pass."""

    def __init__(self) -> None:
        super().__init__()
        self.depth = 0
        self.stack: Stack
        self.applies = BoundApplies()

    def meet(self, call: Call) -> Any:
        raise NotImplementedError

    def meet_inside(self, call: Call) -> None:
        """An op in the forward pass of a Function."""

    def meet_checkpoint(self, call: Call) -> Any:
        return call.run()

    def opaque(self, op: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self.depth += 1
            try:
                return op(*args, **kwargs)
            finally:
                self.depth -= 1

        return run

    def take(self, call: Call) -> Any:
        if not self.depth and not is_in_custom_forward():  # Not every name of an `apply` can be bound anew.
            return self.meet(call)
        self.meet_inside(call)
        return call.run()

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(op)
        return self.take(Call(name, self.opaque(op) if name in ("backward", "grad") else op, args, kwargs or {}))

    @contextlib.contextmanager
    def watching(self, opens_checkpoints: bool = True) -> Iterator[None]:
        """A checkpoint that is opened runs as plain code, since what it computes again would not be seen."""
        thread = threading.get_ident()
        base, maker = torch.autograd.function._SingleLevelFunction, type(torch.autograd.Variable)
        plain_apply = inspect.getattr_static(base, "apply")
        plain_new, plain_make = torch.nn.Parameter.__new__, maker.__call__
        plain_checkpoint = torch.utils.checkpoint._checkpoint_without_reentrant_generator

        def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
            op = plain_apply.__get__(None, cls)
            if threading.get_ident() != thread:
                return op(*args, **kwargs)
            if cls is torch.utils.checkpoint.CheckpointFunction and opens_checkpoints and not self.depth:
                is_outermost = plain_apply is inspect.getattr_static(torch._C._FunctionBase, "apply")
                plain = (lambda function, _, *args: function(*args)) if is_outermost else op
                return self.meet_checkpoint(Call("checkpoint", plain, args, kwargs))
            return self.take(Call(cls.__name__, self.opaque(op), args, kwargs, cls))

        def constructor(name: str, op: Any) -> Any:
            def make(*args: Any, **kwargs: Any) -> Any:
                is_mine = threading.get_ident() == thread
                return self.take(Call(name, self.opaque(op), args, kwargs)) if is_mine else op(*args, **kwargs)

            return make

        def checkpoint(*args: Any, **kwargs: Any) -> Any:
            is_opened = opens_checkpoints and threading.get_ident() == thread and not self.depth
            return (no_checkpoint if is_opened else plain_checkpoint)(*args, **kwargs)

        with contextlib.ExitStack() as stack:
            for owner, name, value in (
                (base, "apply", classmethod(apply)),
                (torch.nn.Parameter, "__new__", staticmethod(constructor("Parameter", plain_new))),
                (maker, "__call__", constructor("Variable", plain_make)),
                (torch.utils.checkpoint, "_checkpoint_without_reentrant_generator", checkpoint),
            ):
                stack.enter_context(mock.patch.object(owner, name, value))
            stack.enter_context(self.applies.through_the_base_class())
            if opens_checkpoints and "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            self.stack, self.depth = Stack(TORCH), 0
            stack.callback(self.stack.outer.clear)
            with self:
                yield
