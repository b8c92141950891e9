"""Sees each op of a step below autograd and below DTensor, in the backward pass too."""

from __future__ import annotations

from typing import Any

import torch

from gradcheck_adapter.framework import Native

from ..wide import BY_PRECISION, Mode, traits_of
from .collectives import Gates
from .journal import Journal
from .operands import components_of, is_in_backward, role_of, tensors_in, written_by

FINGERPRINT_ENTRIES = 512


class LocalMode(Mode):
    """`call` gets the ops on plain tensors. Those on wrappers come again, for the tensors inside."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_traced = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        if is_traced or not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        self.meet(args)
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented
        with torch._C.DisableTorchFunction():
            return self.call(op, args, kwargs)

    def meet(self, args: Any) -> None:
        pass

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Gatekeeper(LocalMode):
    """Changes nothing, and lets compiled code run as it is."""

    def __init__(self, gates: Gates) -> None:
        super().__init__()
        self.gates = gates

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self.gates.run(op, args, kwargs) if role_of(op).is_collective else op(*args, **kwargs)


class Observer(LocalMode):
    """Tells the journal what is about to change."""

    def __init__(self, journal: Journal, gates: Gates) -> None:
        super().__init__()
        self.journal, self.gates = journal, gates

    def meet(self, args: Any) -> None:
        for tensor in tensors_in(args):
            if tensor.requires_grad and tensor.is_leaf:
                self.journal.keep_gradient(tensor)

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        role = role_of(op)
        if role.computes:
            for tensor in written_by(op, args, kwargs):
                self.journal.keep_values(tensor)
        if op is torch.ops.aten.copy_.default and self.journal.books:
            self.journal.note_copy(*args[:2])
        if role.is_seeded:
            for value in (*args, *kwargs.values()):
                self.journal.keep_source_of_draws(value)
        result = self.compute(op, args, kwargs)
        if role.name.startswith(("empty", "new_empty")) or (role.computes and not role.written):
            given = {id(tensor.untyped_storage()) for tensor in tensors_in(args) if tensor.layout is torch.strided}
            for tensor in tensors_in(result):
                if not tensor.is_mkldnn and id(storage := components_of(tensor)[-1].untyped_storage()) not in given:
                    self.journal.fresh.add(storage)
        return result

    def compute(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self.gates.run(op, args, kwargs) if role_of(op).is_collective else op(*args, **kwargs)


class Scout(Observer):
    """Learns what a step computes in, and what it draws."""

    def __init__(self, journal: Journal, gates: Gates) -> None:
        super().__init__(journal, gates)
        self.dtypes: set[Any] = set()
        self.draws: list[Any] = []
        self.draws_anew = False  # Whether the backward pass draws what the forward pass did not.
        self.renormed: set[int] = set()

    @property
    def precision(self) -> Any:
        reals = {dtype.to_real() for dtype in self.dtypes}
        return next((dtype for dtype in reversed(BY_PRECISION) if dtype in reals), torch.float64)

    def compute(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = super().compute(op, args, kwargs)
        made = tensors_in(result)
        self.dtypes.update(tensor.dtype for tensor in made)
        if made and (traits_of(op).draws or op is torch.ops.aten.native_dropout.default):
            self.note_draw(made[-1])
        elif op is torch.ops.aten.embedding_renorm_.default:
            self.renormed.add(args[0].data_ptr())
        return result

    def note_draw(self, drawn: Native) -> None:
        draw = drawn.shape, drawn.flatten()[:FINGERPRINT_ENTRIES].tolist()
        if is_in_backward():
            self.draws_anew = self.draws_anew or draw not in self.draws
        else:
            self.draws.append(draw)
