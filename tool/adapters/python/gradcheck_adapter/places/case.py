"""The loaded case, as what holds its stops and as the subject of an inquiry."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..errors import Unsupported
from ..framework import Native
from ..frameworks import part_of
from ..run.call import Call
from ..run.program import Program
from ..wire.channel import Json, Payload
from ..wire.tensors import Array, Value, decode, decode_all
from .flows import Flows, Side, weighed
from .stops import Cut, Cuts, meant, notes_on
from .trial import Around, Passes, Trial


class LoadedCase:
    def __init__(self, program: Program, values: dict[str, Value], stops: list[str]) -> None:
        self.program, self.framework, self.values, self.stops = program, program.framework, values, stops
        self.recorded: Cuts | None = None
        self.meant: set[Cut] = set()
        self.notes: list[str] = []
        self.gradients: dict[str, Array] = {}
        self.request: Json = {}
        self.payload = Payload()

    @contextlib.contextmanager
    def running(self, around: Around | None) -> Iterator[None]:
        before, self.program.around = self.program.around, around
        try:
            yield
        finally:
            self.program.around = before

    def forward(self, values: dict[str, Value], wrt: list[str], around: Around | None) -> list[Native]:
        """With the gradients that the case takes, since code may ask for that."""
        request = {"wrt": wrt, "layouts": {}}
        inputs = Call(self.program, values, request, {"edits": []}, self.payload).inputs
        with self.running(around):
            if self.framework.has_mutable_tensors and self.framework.pullback:
                xs = [inputs[name] for name in wrt]
                return self.framework.pullback(lambda *xs: self.program({**inputs, **dict(zip(wrt, xs))}), xs)[0]
            return self.program(inputs)

    def record(self, wrt: list[str]) -> Cuts:
        cuts: Cuts = part_of(self.framework.name, "places.cuts").Cuts()
        self.forward(self.values, wrt, lambda f, inputs: cuts.record(f, inputs, wrt))
        self.recorded, self.meant = cuts, meant(cuts, self.stops)
        return cuts

    def hold_stops(self, wrt: list[str]) -> None:
        """From now on, in every call of the program."""
        cuts = self.record(wrt)
        self.notes = notes_on(cuts, self.meant)
        self.program.around = (lambda f, inputs: cuts.hold(f, inputs, self.meant)) if self.meant else None

    def take(self, request: Json, payload: Payload) -> LoadedCase:
        """The first query is the failed call, and the edits of the second are the direction."""
        self.request, self.payload = request, payload
        return self

    def direction(self) -> dict[str, Array]:
        return {e["input"]: decode(e["values"], self.payload).array for e in self.request["queries"][1]["edits"]}

    def cuts(self) -> tuple[list[Cut], set[Cut]]:
        return (self.recorded or self.record(self.request["wrt"])).found, self.meant

    def trial(self, flows: Flows, by_module: bool) -> Trial:
        if self.program.frees_storage:
            raise Unsupported("the op frees storage, so its values cannot be read")
        self.cuts()
        trial: Trial = part_of(self.framework.name, "places.trial").Trial(self.recorded, flows, by_module)
        return trial

    def differentiate(self, flows: Flows, by_module: bool) -> None:
        request, wrt = self.request, self.request["wrt"]

        def call() -> Call:
            return Call(self.program, self.values, request, request["queries"][0], self.payload)

        def both(around: Around) -> list[Native]:
            with self.running(around):
                return call().differentiate(self.program)[1]

        passes = Passes(lambda around: self.forward(self.values, wrt, around), both, lambda: call().dys(), wrt)
        self.gradients = {}
        gradients = self.trial(flows, by_module).differentiate(passes, self.meant)
        self.gradients = {name: array for name, array in zip(wrt, gradients) if array is not None}

    def claim(self) -> float:
        pairs = [(self.gradients[name], v) for name, v in self.direction().items() if name in self.gradients]
        return float(sum(np.vdot(gradient, v).real for gradient, v in pairs))

    def objective(self, step: float, held: Collection[Cut], flows: Flows | None, by_module: bool) -> Side:
        values, wrt = dict(self.values), self.request["wrt"]
        for name, v in self.direction().items():
            array, dtype = values[name]
            values[name] = Value(np.asarray(array + step * v, array.dtype), dtype)
        self.cuts()
        runner: Any = self.trial(flows, by_module).forward if flows else self.recorded.hold  # type: ignore[union-attr]
        outputs = self.forward(values, wrt, lambda f, inputs: runner(f, inputs, held))
        dys = decode_all(self.request["queries"][0]["dys"], self.payload)
        return weighed([dy and dy.array for dy in dys], lambda k: self.framework.to_numpy(outputs[k]))
