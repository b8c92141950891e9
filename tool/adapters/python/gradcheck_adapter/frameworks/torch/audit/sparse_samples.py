"""PyTorch's samples of a dense function, with sparse tensors wherever its forward pass takes them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.run.passes import seed_python
from gradcheck_adapter.wire.channel import Json

from ..sparse import TorchPattern
from .samples import USUAL_ELEMENTS, op_samples, spec_of, until_error

SAMPLES_READ = 40
SAMPLES_TRIED = {"to find a format": 4, "for a batch": 12}


def dense_specs(entries: list[Any], function: Any, seed: int, count: int) -> list[Json]:
    """Small ones with a matrix first, since every format can hold those. No two have the same ranks and attributes."""
    seed_python(seed)
    torch.default_generator.manual_seed(seed)
    found: dict[str, Json] = {}
    for entry in (entry for entry in entries if not hasattr(entry, "module_cls")):
        for sample in itertools.islice(until_error(op_samples(entry, function, torch.float64)), SAMPLES_READ):
            sizes = [x.numel() for x in sample.tensors()]
            if sample.marks or not all(sizes) or sum(sizes) > USUAL_ELEMENTS:
                continue
            try:
                spec = spec_of(sample)
            except TypeError:
                continue
            if spec["wrt"]:
                found.setdefault(repr(([len(x["shape"]) for x in spec["inputs"].values()], spec["attrs"])), spec)

    def distance(spec: Json) -> int:
        return min(abs(len(spec["inputs"][name]["shape"]) - 2) for name in spec["wrt"])

    return sorted(found.values(), key=distance)[:count]


def native(tensor: Json) -> Native:
    dtype = getattr(torch, tensor["dtype"])
    data = torch.tensor(tensor["data"], dtype=dtype.to_real() if dtype.is_complex else dtype)
    values = torch.view_as_complex(data.view(-1, 2)) if dtype.is_complex else data
    if "format" not in tensor:
        return values.view(tensor["shape"])
    format, shape, block = tensor["format"], tensor["shape"], tensor.get("block", ())
    pattern = TorchPattern(format, shape, tensor["indices"], block, 0 if format == "coo" else len(shape) - 2, True)
    return pattern.build(values.view(pattern.value_shape))


def thinned(tensor: Json, format: str, draws: np.random.Generator) -> Json | None:
    """About half of it, alike in each batch. None if the format cannot hold it."""
    shape = tensor["shape"]
    if len(shape) < (1 if format == "coo" else 2) or tensor["dtype"] != "float64":
        return None
    block = [2 - size % 2 for size in shape[-2:]] if format.startswith("b") else []
    grid = TorchPattern(format, shape, np.zeros((0, len(shape)), int), block).grid()
    kept = draws.permutation(math.prod(grid[-2:])).reshape(grid[-2:]) % 2 == 0
    pattern = TorchPattern(format, shape, np.argwhere(np.broadcast_to(kept, grid)), block)
    data = np.array(tensor["data"])[pattern.keys()].tolist()
    keys = {"format": format, "indices": pattern.indices.tolist(), "data": data}
    return {**tensor, **keys, **({"block": block} if block else {})}


def with_sparse_inputs(spec: Json, format: str, seed: int) -> Iterator[Json]:
    """Each differentiated input alone, and all."""
    draws, names = np.random.default_rng(seed), spec["wrt"][:3]
    sparse = {name: made for name in names if (made := thinned(spec["inputs"][name], format, draws))}
    for chosen in [{name: sparse[name]} for name in sparse] + [sparse] * (len(sparse) > 1):
        yield {**spec, "inputs": {**spec["inputs"], **chosen}}


def is_taken(call: Function, spec: Json) -> bool:
    try:
        with torch.no_grad():
            call(**{name: native(tensor) for name, tensor in spec["inputs"].items()}, **spec["attrs"])
    except Exception:
        return False
    return True


def formats_taken(entries: list[Any], function: Any, call: Function, formats: list[str]) -> list[str]:
    specs = dense_specs(entries, function, 0, SAMPLES_TRIED["to find a format"])
    return [
        format
        for format in formats
        if any(is_taken(call, made) for spec in specs for made in with_sparse_inputs(spec, format, 0))
    ]


def sparse_batch(entries: list[Any], function: Any, call: Function | None, format: str, seed: int) -> list[Json]:
    """Without `call`, also those that the forward pass refuses."""
    specs = dense_specs(entries, function, seed, SAMPLES_TRIED["for a batch"])
    made = (made for spec in specs for made in with_sparse_inputs(spec, format, seed))
    return [spec for spec in made if call is None or is_taken(call, spec)]
