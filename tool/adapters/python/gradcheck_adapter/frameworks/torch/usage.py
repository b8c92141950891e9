"""Which of the tensors that are older than a call of PyTorch code take part in it."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gradcheck_adapter.errors import NotCheckable
from gradcheck_adapter.framework import Function, Native

from .freeing import is_freed
from .owned import is_plain


def tensors_in(value: Any) -> list[Native]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


class Snapshot:
    """What a tensor holds now, and its count of writes. As for `Place`, slots hide it."""

    __slots__ = ("counter", "size", "tensor", "values", "version")

    def __init__(self, tensor: Native) -> None:
        self.tensor, self.values, self.version = tensor, tensor.detach().clone(), tensor._version
        self.size = tensor.untyped_storage().nbytes()
        self.counter = torch.autograd._unsafe_preserve_version_counter(tensor.detach())

    def put_back(self) -> bool:
        """True if it had changed."""
        tensor, values = self.tensor, self.values
        if not tensor.untyped_storage().nbytes():  # The op has freed it.
            tensor.untyped_storage().resize_(self.size)
        is_same = tensor.shape == values.shape and (
            torch.equal(tensor, values) or torch.allclose(tensor, values, 0, 0, equal_nan=True)
        )
        if is_same and tensor._version == self.version:
            return False
        with self.counter, torch.no_grad():
            if not is_same:
                (tensor if tensor.shape == values.shape else tensor.resize_(values.shape)).copy_(values)
        return True


class Usage(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, constants: dict[int, Snapshot], doubles: set[int]) -> None:
        super().__init__()
        self.constants, self.doubles = constants, doubles
        self.trainable: dict[int, Native] = {}
        self.in_graph: set[int] = set()
        self.seen: dict[int, Native] = {}
        self.is_paused = False

    def watch(self, run: Function) -> None:
        self.first = torch.ones((), requires_grad=True).neg().grad_fn._sequence_nr()
        try:
            with self:
                outputs = run()
            for output in tensors_in(outputs):
                self.meet(output)
        finally:
            self.seen.clear()
        # TorchScript and C++ pass the mode by, but not the graph. Older nodes belong to the caller.
        nodes: list[Any] = [getattr(y, "grad_fn", None) for y in outputs]
        visited = set()
        while nodes:
            node = nodes.pop()
            if hasattr(node, "variable"):
                self.trainable[id(node.variable)] = node.variable
                self.in_graph.add(id(node.variable))
            elif node is not None and node not in visited and node._sequence_nr() > self.first:
                visited.add(node)
                nodes += [parent for parent, _ in node.next_functions]
        self.in_graph.update(map(id, outputs))

    def unwatched(self, make: Function) -> Any:
        self.is_paused = True
        try:
            made = make()
        finally:
            self.is_paused = False
        self.seen.update((id(tensor), tensor) for tensor in made.values())
        return made

    def meet(self, tensor: Native) -> None:
        key = id(tensor)
        if key in self.seen:
            return
        self.seen[key] = tensor
        if torch.nn.parameter.is_lazy(tensor):
            raise NotCheckable("the module is lazy, and a check would change it: call it once first")
        if tensor.requires_grad and (tensor.grad_fn is None or tensor.grad_fn._sequence_nr() < self.first):
            self.trainable[key] = tensor
        is_older = key in self.trainable or not tensor.requires_grad
        is_own = key in self.constants or key in self.doubles
        is_traced = tensor.is_inference() or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        if is_older and not is_own and not is_traced and is_plain(tensor) and not is_freed(tensor):
            self.constants[key] = Snapshot(tensor)

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.is_paused:
            return op(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in([args, list((kwargs or {}).values())]):
                self.meet(tensor)
        result = op(*args, **(kwargs or {}))
        for tensor in tensors_in(result):
            self.seen.setdefault(id(tensor), tensor)
        return result
