"""PyTorch documents that `padding_idx`, `max_norm` and `scale_grad_by_freq` make an embedding's gradient differ
from its derivative. At the checked point the op runs as it is. Near it, the table moves only as that gradient says."""

from __future__ import annotations

import inspect
import weakref
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gradcheck_adapter.framework import Native

SIGNATURES = {op: inspect.signature(op) for op in (functional.embedding, functional.embedding_bag)}
NOTES = {
    "padding_idx": "an embedding's padding row is held constant, as torch documents that it gets no gradient",
    "max_norm": "what an embedding's max_norm takes off its rows is held constant, as torch does not differentiate it",
    "scale_grad_by_freq": "an embedding's gradient is divided by each row's count, as scale_grad_by_freq asks",
}


class Lookup(NamedTuple):
    """One call at the checked point."""

    before: Native
    after: Native  # Another tensor if `max_norm` writes to the table.


def shares_of_rows(given: dict[str, Any]) -> Native:
    weight, indices = given["weight"], given["input"]
    shares = torch.ones(len(weight), dtype=weight.dtype, device=weight.device)
    if given["scale_grad_by_freq"]:
        shares /= torch.bincount(indices.flatten(), minlength=len(weight)).clamp(min=1)
    if given["padding_idx"] is not None:
        shares[given["padding_idx"]] = 0
    return shares[:, None]


class HeldEmbeddings(TorchFunctionMode):  # type: ignore[misc]
    """Is entered for each forward pass of one loaded case. The first is at the checked point."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []
        self.lookups: list[Lookup] = []
        self.rescaled: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()  # Lookups by storage.
        self.count = 0

    def __enter__(self) -> Any:
        self.count = 0
        return super().__enter__()

    def has_written(self, tensor: Native) -> bool:
        return tensor.untyped_storage() in self.rescaled

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is not functional.embedding and op is not functional.embedding_bag:
            return op(*args, **(kwargs or {}))
        call = SIGNATURES[op].bind(*args, **(kwargs or {}))
        call.apply_defaults()
        given, weight = call.arguments, call.arguments["weight"]
        options = [name for name in NOTES if given[name] is not None and given[name] is not False]
        if not options or not weight.is_floating_point() or torch._C._are_functorch_transforms_active():
            return op(**given)
        place, self.count = self.count, self.count + 1
        if place < len(self.lookups):
            return op(**self.held(given, place))
        before = weight.detach().clone()
        result = op(**given)
        self.lookups.append(Lookup(before, weight.detach().clone() if "max_norm" in options else before))
        self.notes += [NOTES[name] for name in options if NOTES[name] not in self.notes]
        if "max_norm" in options:
            self.rescaled.setdefault(weight.untyped_storage(), set()).add(place)
        return result

    def held(self, given: dict[str, Any], place: int) -> dict[str, Any]:
        weight, (before, after) = given["weight"], self.lookups[place]
        values, tangent = forward_ad.unpack_dual(weight)
        values = values.detach()
        if values.shape != before.shape:
            return given
        is_moved = not torch.equal(values, before)
        if after is not before:
            done = self.rescaled.setdefault(values.untyped_storage(), set())  # Two forward passes may share a table.
            if is_moved and place not in done:
                values.copy_(after + (values - before))
            done.add(place)
        if tangent is None and not is_moved:
            return given
        shares = shares_of_rows(given)
        moved = weight + (values - after) * (shares - 1)
        if tangent is not None:
            moved = forward_ad.make_dual(forward_ad.unpack_dual(moved).primal, tangent * shares)
        return {**given, "weight": moved, "max_norm": None}
