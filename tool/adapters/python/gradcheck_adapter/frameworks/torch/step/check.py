"""`check_step`, on torch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from gradcheck_adapter.wire.channel import Json

from .live import LiveStep, named_parameters, parameters_held_by
from .parts import parts_of
from .ranks import Mishap, Misuse, in_words
from .replicas import assign_shards, require_same
from .search import call_by_call
from .stops import Stops
from .subject import Subject
from .verdict import Engine, Trial


@contextlib.contextmanager
def as_misuse() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise Misuse(str(error)) from error


def check_step(
    step: Callable[[], Any],
    model: Any,
    given: dict[str, Any],
    read: Callable[[], Json],
    engine: Engine,
    inquire: Callable[[Any, Json], Json],
) -> Json:
    """`given` has `loss` and `optimizer`. `read` gives the other options, and raises for a bad one. Even that happens
    in the company of the other ranks, which would else wait for this one."""
    trial = Trial(engine, {})
    loss, optimizer = given["loss"], given["optimizer"]

    def prepare() -> LiveStep:
        with as_misuse():
            trial.options.update(options := read())
            trial.ranks.timeout = options["timeout"]
            members = model if not hasattr(model, "__next__") else list(model)
            trial.journal.keep_reachable([members, step, loss])
            held = None if optimizer is None else set(map(id, parameters_held_by(optimizer)))
            parts = parts_of(named_parameters(members), held, options["seed"])
        require_same(trial.ranks, {**options, **{key: "given" if given[key] is not None else "not" for key in given}})
        unlike = assign_shards(trial.ranks, parts, options["sharded"], trial.notes)
        for name, ranks in unlike.items():
            message = f"{in_words(ranks)} were given different values of {name}; replicas must start alike"
            raise Mishap("misuse", f"{message}, and a parameter that each rank has a part of belongs in `sharded`", [])
        if not any(trial.ranks.gather(bool(parts))):
            raise Mishap("misuse", "model: it has no parameter that requires a gradient", [])
        return LiveStep(step, loss, parts, trial.journal, Stops(options["stops"]))

    def look_further(subject: Subject, names: list[Any]) -> Json:
        return call_by_call(subject, names, trial.options["stops"], lambda step: inquire(step, trial.options))

    return trial.case_of(prepare, look_further)
