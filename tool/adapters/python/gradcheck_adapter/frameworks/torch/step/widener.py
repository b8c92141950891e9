"""Runs each op of a step on the float64 shadows of its tensors."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from gradcheck_adapter.framework import Native

from ..embeddings import NOTES, shares_of_rows
from ..watch import unseen
from ..wide import WIDE, WIDER, traits_of
from . import fused_lstm
from .collectives import CollectiveCuts, Gates
from .journal import Journal
from .observer import Observer
from .operands import (
    argument_of,
    components_of,
    is_in_backward,
    mapped,
    over_storage,
    role_of,
    tensors_in,
    wrapping,
    written_by,
)
from .shadows import Shadows

aten = torch.ops.aten
# They would round a Python number to the default dtype.
FILLS = {aten.full.default, aten.scalar_tensor.default}


class Widener(Observer):
    has_shadows = True  # So a narrow tensor that is cast to float64 gains digits.

    def __init__(self, journal: Journal, gates: Gates, shadows: Shadows) -> None:
        super().__init__(journal, gates)
        self.shadows = shadows
        self.result_dtypes: dict[Any, list[Any]] = {}
        self.notes: dict[str, None] = {}
        # What torch documents as constant is learnt at the checked point, and held at the others.
        self.learns = True
        self.constants: dict[Any, Native] = {}
        self.counts: collections.Counter[Any] = collections.Counter()
        self.collective_cuts = CollectiveCuts()
        self.stand_ins: dict[Any, Any] = {
            aten.embedding.default: self.embedding,
            aten.embedding_renorm_.default: self.embedding_renorm,
            aten._amp_foreach_non_finite_check_and_unscale_.default: self.unscale,
        }

    def start_run(self) -> None:
        self.counts.clear()
        self.collective_cuts.counts.clear()

    @contextlib.contextmanager
    def outside_the_dispatcher(self) -> Iterator[None]:
        """Numbers keep their digits on the way to Python and back. These are patches and no mode, since a checkpoint
        must compute the same again, and function modes are off in the backward pass."""

        def to_python(plain: Any, tensor: Native, *args: Any, **kwargs: Any) -> Any:
            is_kept = tensor.dtype not in WIDER or (plain.__name__ == "numpy" and tensor.dim() > 0)
            return plain(tensor if is_kept else tensor.to(WIDER[tensor.dtype]), *args, **kwargs)

        def from_python(plain: Any, *args: Any, **kwargs: Any) -> Any:
            made = plain(*args, **kwargs)
            data = args[-1] if len(args) == 1 + (plain.__name__ == "new_tensor") else None
            if made.dtype in WIDER and isinstance(data, (float, list, tuple)) and not tensors_in(data):
                with unseen():
                    exact = torch.asarray(data, dtype=WIDER[made.dtype], device=made.device)
                    self.shadows.assign(made.detach(), exact)
            return made

        with contextlib.ExitStack() as stack:
            for name in ("tolist", "numpy"):
                stack.enter_context(wrapping(torch.Tensor, name, to_python))
            for owner, name in ((torch, "tensor"), (torch, "as_tensor"), (torch.Tensor, "new_tensor")):
                stack.enter_context(wrapping(owner, name, from_python))
            # Its kernels have no float64.
            stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
            torch._C._set_mkldnn_enabled(False)
            yield

    def compute(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        role = role_of(op)
        if not role.computes:
            result = op(*args, **kwargs)
            return self.widened(op, args, kwargs) if is_copy_of_sparse(args, result) else result
        if traits_of(op).draws:  # The same state of a generator gives other numbers in another dtype.
            return self.in_narrow(op, args, kwargs)
        if op is aten.native_dropout.default:
            return self.dropout(*args)
        if op in fused_lstm.ORACLES:
            return self.beside_an_oracle(op, args, fused_lstm.ORACLES[op])
        if op in FILLS and kwargs.get("dtype") is None and isinstance(args[-1], float):
            kwargs = {**kwargs, "dtype": torch.get_default_dtype()}
        return self.widened(op, args, kwargs)

    def in_narrow(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = super().compute(op, args, kwargs)
        for tensor in written_by(op, args, kwargs):
            self.shadows.follow(tensor)
        return result

    def beside_an_oracle(self, op: Any, args: Any, oracle: Any) -> Any:
        result = self.in_narrow(op, args, {})
        wides = oracle(*(self.shadows.wide(value) if isinstance(value, torch.Tensor) else value for value in args))
        for narrow, wide in zip(result, wides):
            if wide is not None:
                self.shadows.assign(narrow, wide.reshape(narrow.shape))
        return result

    def widened(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        role, given = role_of(op), [*args, *kwargs.values()]
        tensors = tensors_in(given)
        named = [value for value in given if isinstance(value, torch.dtype)]
        dtypes = {*named, *(tensor.dtype for tensor in tensors)}
        if WIDER.keys().isdisjoint(dtypes) or any(t.is_meta or t.is_mkldnn or t.is_nested for t in tensors):
            return self.in_narrow(op, args, kwargs)
        written = {id(tensor): tensor for tensor in written_by(op, args, kwargs)}
        wides = {id(tensor): self.shadows.wide(tensor, id(tensor) in written) for tensor in tensors}

        def widen(value: Any) -> Any:
            return WIDER.get(value, value) if isinstance(value, torch.dtype) else wides.get(id(value), value)

        def show() -> None:
            for key, tensor in written.items():
                self.shadows.follow(tensor) if wides[key] is tensor else self.shadows.show(tensor, wides[key])

        wide_args, wide_kwargs = mapped(args, widen), {name: mapped(value, widen) for name, value in kwargs.items()}
        if role.is_collective:
            hold = self.collective_cuts.meet(op, [wides[key] for key in written], self.learns)

            def finish() -> None:
                hold()
                show()

            result = self.gates.run(op, wide_args, wide_kwargs, then=finish)
        else:
            try:
                result = self.stand_ins.get(op, op)(*wide_args, **wide_kwargs)
            except (RuntimeError, TypeError, AssertionError):  # A kernel without float64. A real error comes again.
                return self.in_narrow(op, args, kwargs)
            show()
        originals = {id(wides[id(tensor)]): tensor for tensor in tensors}
        made = [tensor for tensor in tensors_in(result) if id(tensor) not in originals and tensor.dtype in WIDE]
        for tensor, dtype in zip(made, self.dtypes_of(op, args, kwargs, result, made) if made else ()):
            originals[id(tensor)] = self.narrowed(tensor, dtype, tensors, wides)
        return mapped(result, lambda value: originals.get(id(value), value))

    def narrowed(self, wide: Native, dtype: Any, given: list[Native], wides: dict[int, Native]) -> Native:
        for tensor in given if wide.layout is torch.strided else ():
            shadow = wides[id(tensor)]
            if tensor.layout is torch.strided and shadow.untyped_storage() is wide.untyped_storage():
                if shadow is tensor or self.shadows.view(tensor) is None:
                    break
                geometry = wide.storage_offset(), wide.shape, wide.stride()
                return over_storage(tensor.untyped_storage(), tensor.dtype, *geometry)
        return wide if dtype in WIDE else self.shadows.narrow(wide, dtype.to_real())

    def dtypes_of(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any, made: list[Native]) -> list[Any]:
        """Those that the op would give its results. Where its arguments leave a doubt, it is asked, once."""
        role, given = role_of(op), [*args, *kwargs.values()]
        named = [value for value in given if isinstance(value, torch.dtype) and (value in WIDER or value in WIDE)]
        floats = [t for t in tensors_in(given) if t.dtype in WIDER or t.dtype in WIDE]
        is_plain = op.namespace == "aten" and len({tensor.dtype for tensor in floats}) == 1
        if named or is_plain or role.is_seeded or role.is_collective or op._schema.is_mutable:
            if role.is_collective and len(floats) == len(made):
                return [tensor.dtype for tensor in floats]
            return [named[0] if named else floats[0].dtype] * len(made)
        places = [k for k, tensor in enumerate(tensors_in(result)) if any(tensor is one for one in made)]
        key = op, *places, *((tensor.dtype, tensor.dim() > 0) for tensor in floats)
        if key not in self.result_dtypes:
            spared = {id(tensor): tensor.clone() for tensor in written_by(op, args, kwargs)}
            narrow = tensors_in(op(*mapped(args, lambda value: spared.get(id(value), value)), **kwargs))
            is_alike = len(narrow) == len(tensors_in(result))
            self.result_dtypes[key] = [narrow[k].dtype if is_alike else floats[0].dtype for k in places]
        return self.result_dtypes[key]

    def constant(self, weight: Native, indices: Native, value: Native) -> Native:
        """What `value` was in the same lookup at the checked point."""
        lookup = weight.shape, indices.shape, int(indices.sum()), value.shape
        self.counts[lookup] += 1
        key = lookup, self.counts[lookup]
        if self.learns:
            self.constants[key] = value.clone()
        return self.constants.get(key, value)

    def embedding(self, *args: Any, **kwargs: Any) -> Native:
        op, (weight, indices) = aten.embedding.default, args[:2]
        rows = op(*args, **kwargs)
        padding, by_count = (argument_of(op, args, kwargs, name) for name in ("padding_idx", "scale_grad_by_freq"))
        if is_in_backward() or not (by_count or (padding >= 0 and (indices == padding).any())):
            return rows
        self.notes[NOTES["scale_grad_by_freq" if by_count else "padding_idx"]] = None
        given = {"weight": weight, "input": indices, "scale_grad_by_freq": by_count}
        shares = shares_of_rows({**given, "padding_idx": padding if padding >= 0 else None})
        return torch.lerp(self.constant(weight, indices, rows), rows, shares[indices])

    def embedding_renorm(self, weight: Native, indices: Native, *limit: float) -> Native:
        self.notes[NOTES["max_norm"]] = None
        used = indices.unique()
        before = weight[used]
        taken = aten.embedding_renorm_.default(weight, indices, *limit)[used] - before
        weight[used] = before + self.constant(weight, indices, taken)
        return weight

    def dropout(self, x: Native, p: float, train: bool | None) -> tuple[Native, Native]:
        mask = aten.native_dropout.default(x, p, train)[1]
        scale = 1 if train is False else 0 if p == 1 else 1 / (1 - p)
        kept = self.shadows.wide(x) * mask * scale
        return self.shadows.narrow(kept, x.dtype) if x.dtype in WIDER else kept, mask

    def unscale(self, gradients: list[Native], found: Native, inverse: Native) -> None:
        for gradient in gradients:
            gradient.mul_(inverse)


def is_copy_of_sparse(args: Any, result: Any) -> bool:
    """What is a view for a dense tensor, such as a transpose, may be none for a sparse one."""
    if not isinstance(result, torch.Tensor) or result.layout is torch.strided or result.is_mkldnn or not args:
        return False
    source = args[0]
    return isinstance(source, torch.Tensor) and (
        components_of(source)[-1].untyped_storage() is not components_of(result)[-1].untyped_storage()
    )
