"""`check_step` and `assert_step`."""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from gradcheck_adapter.frameworks import part_of
from gradcheck_adapter.wire.channel import Json

from . import _engine
from ._live import place_of_caller
from ._places import find_places
from ._result import Result
from ._state import borrowed

FRAMEWORK = "torch"  # In the others a step is a function, which `check` covers.
DEFAULTS: Json = {"sharded": [], "stops": [], "tolerance": None, "accuracy": None, "seed": 0, "timeout": 120.0}


def ask_engine(given: Json) -> Json:
    reply: Json = json.loads(_engine.run(["step"], given))
    return reply


def read_options(given: dict[str, Any]) -> Json:
    """The engine judges the values of `tolerance` and `accuracy`."""
    for name in given.keys() - DEFAULTS.keys():
        raise TypeError(f"{name}: there is no such option; a step takes loss, optimizer, name, {', '.join(DEFAULTS)}")
    options = {**DEFAULTS, **{name: value for name, value in given.items() if value is not None}}
    for name in ("sharded", "stops"):
        value = options[name]
        options[name] = list(value) if isinstance(value, (list, tuple, set, frozenset)) else [value]
        if not all(isinstance(item, str) for item in options[name]):
            raise TypeError(f"{name}: expected a list of names, not {value!r}")
        options[name].sort()
    for name, kind in (("tolerance", float), ("accuracy", float), ("timeout", float), ("seed", int)):
        value = options[name]
        if value is not None and not isinstance(value, numbers.Integral if kind is int else numbers.Real):
            raise TypeError(f"{name}: expected {'an integer' if kind is int else 'a number'}, not {value!r}")
        options[name] = None if value is None else kind(options[name])
    if not options["timeout"] > 0:
        raise ValueError(f"timeout: expected a number of seconds above 0, not {options['timeout']}")
    return options


def no_spec(_: str) -> Json:
    raise ValueError("a training step is a program, so it cannot be saved as a spec")


def check_step(
    step: Callable[[], Any],
    model: Any,
    *,
    loss: Callable[[], Any] | None = None,
    optimizer: Any = None,
    sharded: Sequence[str] | None = None,
    name: str = "step",
    **options: Any,
) -> Result:
    """Verifies that `step()` leaves in `.grad` the derivative of the loss that it returns, or of `loss()`.

    `step` is what a torch loop does between `zero_grad()` and `optimizer.step()`. `model` is a module, or a list of
    modules and tensors. Under torch.distributed every rank makes the same call, and `sharded` has patterns for the
    parameters of which each rank holds its own part. `options` are stops, tolerance, accuracy, seed and timeout."""

    def read() -> Json:
        for key, function in (("step", step), ("loss", step if loss is None else loss)):
            if not callable(function):
                raise TypeError(f"{key}: expected a function with no arguments, not a {type(function).__name__}")
        return read_options({**options, "sharded": sharded})

    with borrowed(FRAMEWORK) as framework:
        given = {"loss": loss, "optimizer": optimizer}
        case = part_of(FRAMEWORK, "step.check").check_step(step, model, given, read, ask_engine, find_places)
    report = {"schema": 1, "target": {"name": framework.name, "version": framework.version}}
    return Result.of(report, {**case, "name": name, "op": "step"}, place_of_caller(), no_spec)


def assert_step(step: Callable[[], Any], model: Any, **options: Any) -> Result:
    """`check_step`, which raises AssertionError with the report unless the verdict is pass."""
    __tracebackhide__ = True
    result = check_step(step, model, **options)
    if result.verdict != "pass":
        raise AssertionError(str(result))
    return result
