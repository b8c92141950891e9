"""Keeps a torch function in float64, whatever it casts to. It works below autograd, so it also sees inside
composite ops, custom Functions, checkpoints and the backward pass, and it assigns to no tensor of the user's."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gradcheck_adapter.framework import Native

WIDER = {
    **dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float64),
    **dict.fromkeys([torch.complex64, torch.complex32], torch.complex128),
}
WIDE = (torch.float64, torch.complex128)
BY_PRECISION = [torch.float64, torch.float32, torch.float16, torch.bfloat16]

# Their results are often written to in place, so they must be wide from the start.
FILLS = {"zeros", "ones", "full", "empty", "empty_strided", "empty_permuted", "eye", "scalar_tensor", "lift_fresh"}
# They take no gradient through their float arguments, so a narrow copy of those serves.
DRAWS_FROM_VALUES = {"bernoulli", "multinomial", "poisson", "normal"}
# Which piece of these applies depends on their arguments' values.
DECIDING = {
    *("relu", "threshold", "leaky_relu", "_prelu_kernel", "rrelu_with_noise", "elu", "hardtanh", "hardswish"),
    *("hardsigmoid", "hardshrink", "softshrink", "clamp", "clamp_min", "clamp_max", "abs", "sign", "sgn", "copysign"),
    *("maximum", "minimum", "fmax", "fmin", "max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "cummax"),
    *("cummin", "sort", "topk", "kthvalue", "median", "nanmedian", "mode", "searchsorted", "bucketize"),
    *("gt", "ge", "lt", "le", "eq", "ne", "floor", "ceil", "round", "trunc", "frac", "remainder", "fmod"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d"),
    *("fractional_max_pool2d", "fractional_max_pool3d", "grid_sampler_2d", "grid_sampler_3d", "linalg_vector_norm"),
    *("scatter_reduce", "index_reduce", "segment_reduce", "multi_margin_loss", "multilabel_margin_loss_forward"),
    *("_cdist_forward", "_pdist_forward", "renorm", *DRAWS_FROM_VALUES),
}
SAMPLED_ENTRIES = 256
# A narrow value stands for a wide one if they are this many roundings apart at most, or the second share.
MATCHING_ROUNDINGS = 8
LEAST_MATCHING_SHARE = 1e-4


class Traits(NamedTuple):
    fills: bool
    draws: bool
    decides: bool
    writes: bool


@functools.cache
def traits_of(op: Any) -> Traits:
    whole = op.overloadpacket.__name__
    name, schema = whole.removesuffix("_"), op._schema
    takes_values = sum("Tensor" in str(argument.type) for argument in schema.arguments) > (
        whole.endswith(("_", "_like"))
    )
    return Traits(
        fills=name.removeprefix("new_").removesuffix("_like") in FILLS,
        draws=torch.Tag.nondeterministic_seeded in op.tags and (not takes_values or name in DRAWS_FROM_VALUES),
        decides=name in DECIDING,
        writes=schema.is_mutable,
    )


def floats_in(values: Any) -> list[Native]:
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in floats_in(value)]
    return [values] if isinstance(values, torch.Tensor) and (values.dtype in WIDER or values.dtype in WIDE) else []


def recast(value: Any, dtypes: dict[Any, Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(dtypes[value.dtype]) if value.dtype in dtypes else value
    if isinstance(value, (list, tuple)):
        return [recast(item, dtypes) for item in value] if floats_in(value) else value
    return dtypes.get(value, value) if isinstance(value, torch.dtype) else value


def decided_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Native]:
    truncates = op is torch.ops.aten._to_copy.default and kwargs.get("dtype") in (torch.int32, torch.int64)
    tensors = floats_in(args) if traits_of(op).decides or truncates else []
    return [t for t in tensors if t.layout is torch.strided and t.is_floating_point() and t.numel()]


def sample_of(tensor: Native) -> Native:
    places = torch.linspace(0, tensor.numel() - 1, SAMPLED_ENTRIES, dtype=torch.float64, device=tensor.device)
    entries = tensor.take(places.long()).double()
    return entries.where(entries.abs() < torch.finfo(torch.float16).max, 0)  # Masks would drown the rest.


def draw_key(op: Any, args: Any) -> Any:
    return op, *(tuple(getattr(a, "shape", a)) for a in args if isinstance(a, (torch.Tensor, list, tuple)))


class Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return "torch._dynamo" in sys.modules  # To be skipped by it, a mode imports it, which takes seconds.


class Record(Mode):
    """What a narrow run drew and decided."""

    def __init__(self, inputs: list[Native]) -> None:
        super().__init__()
        self.draws: dict[Any, Any] = {}
        self.decisions: dict[Any, list[Native]] = {}
        self.samples: dict[Any, Native] = {}
        self.ranks: dict[int, int] = {}  # By storage, for what depends on the inputs: a place in BY_PRECISION.
        self.mark(floats_in(inputs), 0)

    @staticmethod
    def storage_of(tensor: Native) -> int:
        return int(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else id(tensor)

    def rank_of(self, tensors: list[Native]) -> int:
        return max((self.ranks.get(self.storage_of(tensor), -1) for tensor in tensors), default=-1)

    def mark(self, tensors: list[Native], rank: int) -> None:
        for tensor in tensors:
            own = BY_PRECISION.index(tensor.dtype.to_real())
            self.ranks[self.storage_of(tensor)] = max(rank, own) if rank >= 0 else -1

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for tensor in decided_by(op, args, kwargs):
            self.decisions.setdefault(tensor.shape, []).append(tensor.clone())
        result = op(*args, **kwargs)
        traits, given, made = traits_of(op), floats_in(args), floats_in(result)
        if traits.draws and (given or made):
            self.draws[draw_key(op, args)] = (given or made)[0].dtype
        self.mark(made, -1 if traits.fills and not op.is_view else self.rank_of(given))
        return result

    def match_of(self, wide: Native, share: float) -> Native | None:
        """By value, since the two runs need not make the same calls."""
        known = self.decisions.get(wide.shape)
        if not known:
            return None
        if wide.shape not in self.samples:
            self.samples[wide.shape] = torch.stack([sample_of(tensor) for tensor in known])
        own = sample_of(wide)
        distance, nearest = (self.samples[wide.shape] - own).norm(dim=1).min(0)
        return known[int(nearest)] if distance <= share * own.norm() else None


class TorchWidener(Mode):
    """An op runs wide if one of its arguments is. So what the function computes from constants alone, such as a
    table of positions, stays exactly what it is in the narrow run."""

    knows_sides = True

    def __init__(self) -> None:
        super().__init__()
        self.has_acted = self.wants_record = self.has_adapted = False
        self.narrow: Record | None = None
        self.matching_share = 0.0
        self.takes_sides = False
        self.widens_constants = False

    def record(self, inputs: list[Native], run: Callable[[], list[Native]]) -> str:
        self.narrow = Record(inputs)
        with self.narrow:
            outputs = run()
        narrowest = BY_PRECISION[max(self.narrow.rank_of(floats_in(outputs)), 0)]
        self.matching_share = max(MATCHING_ROUNDINGS * torch.finfo(narrowest).eps, LEAST_MATCHING_SHARE)
        return str(narrowest).removeprefix("torch.")

    def widened(self, takes_sides: bool) -> TorchWidener:
        self.takes_sides = takes_sides
        return self

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, traits = kwargs or {}, traits_of(op)
        if self.takes_sides:
            self.take_sides(decided_by(op, args, kwargs))
        if traits.draws:
            return self.draw(op, args, kwargs)
        if op.is_view and not traits.fills:
            return op(*args, **kwargs)
        given = [*args, *kwargs.values()]
        dtypes = {tensor.dtype for tensor in floats_in(given)}
        if traits.fills or dtypes.isdisjoint(WIDE):
            result = op(*args, **kwargs)
            return self.widen(result) if traits.fills or (self.widens_constants and not traits.writes) else result
        if WIDER.keys().isdisjoint([*dtypes, *(value for value in given if isinstance(value, torch.dtype))]):
            return op(*args, **kwargs)
        self.has_acted = True
        return self.run_in(WIDER, op, args, kwargs)

    def widen(self, result: Any) -> Any:
        if not any(tensor.dtype in WIDER for tensor in floats_in(result)):
            return result
        self.has_acted = True
        return tuple(recast(result, WIDER)) if isinstance(result, tuple) else recast(result, WIDER)

    def run_in(self, dtypes: dict[Any, Any], op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        cast = [recast(value, dtypes) for value in args]
        named = {name: recast(value, dtypes) for name, value in kwargs.items()}
        result = op(*cast, **named)
        for written, copy in zip([*args[:1], kwargs.get("out")], [*cast[:1], named.get("out")]):
            if traits_of(op).writes and result is copy and copy is not written:
                if written.dtype in WIDER and not self.widens_constants:
                    self.widens_constants = self.has_adapted = True
                return written.copy_(copy)
        return result

    def draw(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The same state of a generator gives other numbers in another dtype."""
        self.has_acted = True
        self.wants_record = self.narrow is None
        dtype = self.narrow.draws.get(draw_key(op, args)) if self.narrow else None
        result = self.run_in({WIDER[dtype]: dtype} if dtype in WIDER else {}, op, args, kwargs)
        return result if traits_of(op).writes else self.widen(result)

    def take_sides(self, tensors: list[Native]) -> None:
        """In place, so that the backward pass, which has saved these tensors, decides alike."""
        for tensor in tensors:
            is_writable = tensor.dtype in WIDE and all(s or n == 1 for s, n in zip(tensor.stride(), tensor.shape))
            narrow = self.narrow.match_of(tensor, self.matching_share) if self.narrow and is_writable else None
            if narrow is not None and not torch.equal(tensor, narrow := narrow.to(tensor.dtype)):
                tensor.copy_(narrow.where(narrow.isfinite(), tensor))
