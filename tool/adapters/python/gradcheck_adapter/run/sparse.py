"""The sparse inputs and results of a loaded case."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import Unsupported
from ..framework import Native
from ..wire.channel import Json, Payload
from ..wire.tensors import Array, decode
from .patterns import Pattern


class Sparse:
    """Lasts as long as its worker. A result's pattern is held at that of the case's own point: an op that drops
    zeros stores others nearby, and no gradient flows back from where nothing is stored."""

    def __init__(self, kind: type[Pattern] | None) -> None:
        self.kind = kind or Pattern
        self.own: dict[str, Pattern] = {}  # Those of a live call's tensors.
        self.patterns: dict[str, Pattern] = {}
        self.stored: dict[int, Array] = {}  # By output.
        self.is_at_own_point = False
        self.binned: set[tuple[int, tuple[int, ...]]] = set()  # Outputs and their shapes.
        self.inputs: Any = None  # A reference has those of its case.
        self.has_results = False

    def load(self, request: Json, payload: Payload) -> None:
        self.patterns, self.stored, self.has_results = dict(self.own), {}, False
        if self.inputs != (inputs := set(request["inputs"])):
            self.inputs, self.binned = inputs, set()
        for name, keys in request.get("sparse", {}).items():
            indices, own = decode(keys["indices"], payload).array, self.own.get(name)
            if own is None or own.shape != tuple(keys["shape"]) or not np.array_equal(own.indices, indices):
                self.patterns[name] = self.kind(**{**keys, "indices": indices.copy()})
        for name, pattern in self.patterns.items():
            pattern.name = name
            if lack := pattern.lack():
                raise Unsupported(f"{name}: {lack}")
        unstated = self.own.keys() - request.get("sparse", {}).keys()
        for node in request["nodes"] if unstated else ():
            if any(name != source and {name, source} & unstated for name, source in node["inputs"].items()):
                raise Unsupported("a sparse tensor cannot share its values with another input")

    @contextlib.contextmanager
    def at_own_point(self) -> Iterator[None]:
        self.is_at_own_point = True
        try:
            yield
        finally:
            self.is_at_own_point = False

    def assembled(self, values: dict[str, Native], wanted: Any) -> dict[str, Native]:
        return {**values, **{name: p.holding(values[name]) for name, p in self.patterns.items() if name in wanted}}

    def results(self, outputs: list[Native]) -> list[Native]:
        if not self.binned and not any(map(self.kind.is_sparse, outputs)):
            return outputs
        self.has_results = True
        return [self.as_array(k, y) for k, y in enumerate(outputs)]

    def as_array(self, k: int, result: Native) -> Native:
        kind, stored = self.kind, None
        if kind.is_sparse(result):
            array, stored = kind.as_array(result)
            if tuple(array.shape) == (kind.BINS,) and stored and tuple(result.shape) != (kind.BINS,):
                self.binned.add((k, tuple(result.shape)))
        else:  # A reference may give it as a dense array.
            array = kind.binned(result) if (k, tuple(getattr(result, "shape", ()))) in self.binned else result
        if self.is_at_own_point and stored:
            self.stored[k] = stored()
        elif stored and k in self.stored and self.stored[k].shape == tuple(array.shape):
            array = kind.within(array, self.stored[k])
        return array

    def notes(self) -> list[str]:
        text = "output {} stands for an array of shape {}, so it is summed by flat index modulo {}"
        return [text.format(k, list(shape), self.kind.BINS) for k, shape in sorted(self.binned) if k in self.stored]
