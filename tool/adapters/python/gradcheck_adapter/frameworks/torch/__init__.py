"""PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.outline import Members, Outline


def torch_members(value: Any) -> Members | None:
    import dataclasses
    import sys

    if type(value).__module__ == "torch.return_types":
        return list(enumerate(value)), type(value)
    trees = sys.modules.get("torch.utils._pytree")
    if not trees or type(value) not in trees.SUPPORTED_NODES or dataclasses.is_dataclass(value):
        return None
    node = trees.SUPPORTED_NODES[type(value)]
    members, context = node.flatten_fn(value)
    return list(enumerate(members)), lambda items: node.unflatten_fn(items, context)


class Torch(Outline):
    name = pip_package = "torch"
    packages = ("torch",)
    oldest = "2.4"
    has_watch = has_places = True
    checkers = ("torch", "torch.autograd", ("gradcheck", "gradgradcheck"))
    namespaces = "torch torch.fft torch.linalg torch.masked torch.nn torch.nn.functional torch.sparse torch.special"
    members_of = staticmethod(torch_members)

    def is_dense(self, tensor: Native) -> bool:
        from .as_made import is_wrapper, takes_any_values

        if str(tensor.layout) != "torch.strided" or tensor.is_nested or tensor.is_meta:
            return False
        return not is_wrapper(tensor) or takes_any_values(tensor)

    def is_quantised(self, tensor: Native) -> bool:
        return bool(tensor.is_quantized)

    def takes_gradient(self, tensor: Native) -> bool:
        return bool(tensor.requires_grad)

    def as_intermediate(self, tensor: Native, takes_gradient: bool) -> Native:
        return tensor.requires_grad_(takes_gradient).clone()

    def as_constant(self, tensor: Native) -> Native:
        return tensor.detach()

    def readable(self, tensor: Native) -> Native:
        return tensor.detach().clone()  # NumPy's view would fix the size of its storage for good.

    def device_of(self, function: Function, tensors: Iterable[Native]) -> str:
        own = function.parameters() if hasattr(function, "parameters") else ()
        return next((str(tensor.device) for tensor in [*tensors, *own] if not tensor.is_cpu), "cpu")

    def body_of(self, function: Function) -> tuple[Function, int] | None:
        owner: Any = getattr(function, "__self__", None)
        if not (
            isinstance(owner, type) and getattr(function, "__name__", "") == "apply" and hasattr(owner, "setup_context")
        ):
            return None
        # The forward pass of a torch.autograd.Function takes a context first, unless setup_context fills that.
        own_classes = [base for base in owner.__mro__ if not base.__module__.startswith("torch.")]
        return owner.forward, not any("setup_context" in vars(base) for base in own_classes)  # type: ignore[attr-defined]

    def listed_functions(self) -> dict[str, Iterable[Function]]:
        # Its top level also has settings and tools, some of which take anything.
        return {"torch": importlib.import_module("torch.overrides").get_testing_overrides()}


OUTLINE = Torch()
