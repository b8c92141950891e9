"""The parameters as this rank holds them, the directions that they move in, and the sums that the engine gets."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import sys
from typing import Any

import numpy as np
import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.run.patterns import NotFiniteOutside
from gradcheck_adapter.wire.channel import Json

from ..sparse import TorchPattern
from .operands import components_of, over_storage

HOME_OF_DTENSOR = "torch.distributed._tensor" if torch.__version__ < "2.5" else "torch.distributed.tensor"


def is_distributed(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get(HOME_OF_DTENSOR), "DTensor", ()))


def local(tensor: Native) -> Native:
    tensor = tensor._local_tensor if is_distributed(tensor) else tensor
    return tensor.wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor


def whole(tensor: Native) -> Native:
    """For a loss, which is small."""
    return local(tensor.full_tensor() if is_distributed(tensor) else tensor)


def real(tensor: Native) -> Native:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def length_of(tensor: Native) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64))


@dataclasses.dataclass
class Part:
    name: str
    parameter: Native
    is_in_optimizer: bool = True
    twins: list[Native] = dataclasses.field(default_factory=list)  # Other parameters in the very same memory.
    shard: str = ""  # The same on the ranks that hold the same piece.
    seed: int = 0
    along: Native | None = None  # The gradient's direction.
    peak: int = 0  # The place of its largest entry.

    @property
    def key(self) -> str:
        return f"{self.name}#{self.shard}" if self.shard else self.name

    @property
    def values(self) -> Native:
        with torch.no_grad():
            dense = components_of(local(self.parameter))[-1]
        return real(
            over_storage(dense.untyped_storage(), dense.dtype, dense.storage_offset(), dense.shape, dense.stride())
        )

    def gradients(self) -> list[Native]:
        """A partial gradient is summed, as the optimizer would do."""
        found = []
        for parameter in (self.parameter, *self.twins):
            gradient = parameter.grad
            if is_distributed(gradient) and gradient.placements != parameter.placements:
                with torch.no_grad():
                    gradient = gradient.redistribute(placements=parameter.placements)
            if gradient is not None:
                found.append(local(gradient))
        return found

    def like_values(self, gradient: Native) -> Native:
        stored = local(self.parameter)
        if stored.layout is torch.strided:
            return real(gradient.to_dense())
        pattern = TorchPattern.of(stored)[0]
        try:
            return real(pattern.read(gradient)).reshape(self.values.shape)
        except NotFiniteOutside:
            return torch.full_like(self.values, math.nan)

    def direction(self, name: str) -> Native:
        values = self.values
        if name == "along" and self.along is not None:
            return self.along
        if name in ("along", "largest"):
            unit = torch.zeros(values.shape, dtype=torch.float32, device=values.device)
            unit.view(-1)[self.peak] = float(name == "largest")
            return unit
        digest = hashlib.sha256(ascii((self.seed, self.key, name)).encode()).digest()
        generator = torch.Generator(values.device).manual_seed(int.from_bytes(digest[:7], "little"))
        return torch.randn(values.shape, generator=generator, dtype=torch.float32, device=values.device)

    def dot(self, tensor: Native, direction: str) -> float:
        return float(tensor.double().flatten() @ self.direction(direction).double().flatten())

    def description(self) -> Json:
        values = self.values
        unit = length_of(values) / math.sqrt(values.numel())
        return {
            "name": self.name,
            "size": values.numel(),
            "unit": unit if math.isfinite(unit) else 0,
            "is_in_optimizer": self.is_in_optimizer,
        }

    def aim(self, gradient: Native) -> None:
        length = length_of(gradient)
        is_usable = 0 < length < math.inf
        self.along = (gradient * (math.sqrt(gradient.numel()) / length)).float() if is_usable else None
        self.peak = int(gradient.abs().argmax())

    def sums(self, gradient: Native) -> Json:
        peak = float(gradient.flatten()[self.peak])
        dots = {name: self.dot(gradient, name) for name in ("random", "other_random", "along")}
        return {
            "norm": length_of(gradient),
            "largest": abs(peak),
            "index": [int(k) for k in np.unravel_index(self.peak, gradient.shape)],
            "dots": {**dots, "largest": peak},
        }


def parts_of(named: list[tuple[str, Native]], held: set[int] | None, seed: int) -> list[Part]:
    """`held` has the ids of the optimizers' parameters."""
    parts: dict[Any, Part] = {}
    for name, parameter in named:
        if not parameter.requires_grad:
            continue
        if torch.nn.parameter.is_lazy(parameter):
            raise ValueError(f"{name} has no values yet; run the model once before the check")
        if not parameter.is_leaf:
            raise ValueError(f"{name} is computed from other tensors, so it gets no .grad; give those instead")
        if type(local(parameter)).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or parameter.is_meta:
            raise TypeError(f"{name} is a {type(local(parameter)).__name__} whose values gradcheck cannot reach")
        part = Part(name, parameter, held is None or id(parameter) in held, seed=seed)
        if is_distributed(parameter):
            ways = zip(parameter.device_mesh.get_coordinate() or (), parameter.placements)
            part.shard = ",".join(str(place) for place, way in ways if not way.is_replicate())
        values = part.values
        where = (values.data_ptr(), values.shape, values.stride(), values.device) if values.numel() else id(parameter)
        first = parts.setdefault(where, part)
        if all(parameter is not known for known in (first.parameter, *first.twins)):
            first.twins.append(parameter)
    return list(parts.values())
