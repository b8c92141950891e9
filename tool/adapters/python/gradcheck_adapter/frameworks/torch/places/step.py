"""Places in a function that calls `backward()` itself. Its objective is the sum of what that was called on."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection
from typing import Any

from torch.overrides import TorchFunctionMode

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.flows import Flows, Side
from gradcheck_adapter.places.stops import Cut, meant
from gradcheck_adapter.places.trial import Passes

from .calls import floats_in, name_of, quietly
from .cuts import TorchCuts
from .trial import TorchTrial


class Objective(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.side = Side()

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if name_of(op) == "backward":
            dys = floats_in([kwargs.get("gradient"), kwargs.get("grad_tensors")])
            with quietly():
                for k, y in enumerate(floats_in(args[0])):
                    terms = y.detach().double() * (dys[k] if k < len(dys) else 1)
                    self.side = Side(self.side.total + float(terms.sum()), self.side.size + float(terms.norm()))
        return op(*args, **kwargs)


def objective_of(run: Callable[[], Any], around: Any) -> Side:
    objective = Objective()
    with objective, around:
        run()
    return objective.side


class Step:
    """The subject of an inquiry. `run` takes a step along the direction, and returns the claimed slope."""

    def __init__(self, run: Callable[[float], float], stops: Any) -> None:
        self.run, self.recorded, self.latest = run, TorchCuts(), math.nan
        with self.recorded.recording(), contextlib.suppress(RuntimeError):  # That of a backward pass is for the trial.
            run(0)
        self.meant = meant(self.recorded, stops)

    def cuts(self) -> tuple[list[Cut], set[Cut]]:
        return self.recorded.found, self.meant

    def differentiate(self, flows: Flows, by_module: bool) -> None:
        def step(_: Any) -> list[Native]:
            self.latest = self.run(0)
            return []

        def both(around: Any) -> Any:
            return around(step, {})

        TorchTrial(self.recorded, flows, by_module).differentiate(Passes(both, both, list, []), self.meant)

    def claim(self) -> float:
        return self.latest

    def objective(self, step: float, held: Collection[Cut], flows: Flows | None, by_module: bool) -> Side:
        if flows is None:
            return objective_of(lambda: self.run(step), self.recorded.holding(held))
        trial = TorchTrial(self.recorded, flows, by_module)
        return objective_of(lambda: trial.forward(lambda _: [self.run(step)], {}, held), contextlib.nullcontext())
