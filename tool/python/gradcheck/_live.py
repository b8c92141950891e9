"""A live call as a case: its spec, and the op that serves it."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gradcheck_adapter.errors import NotCheckable, Suppressor
from gradcheck_adapter.framework import ALL_DTYPES, COMPLEX_DTYPES, Framework, Function
from gradcheck_adapter.frameworks import OUTLINES, PLAIN, outline_of
from gradcheck_adapter.run.arguments import (
    Arguments,
    dtype_of,
    is_array,
    is_dense,
    is_float,
    is_json,
    is_tensor,
    stands_for_floats,
    takes_gradient,
)
from gradcheck_adapter.run.owned import Owned
from gradcheck_adapter.run.passes import flatten, seed_python
from gradcheck_adapter.run.patterns import Pattern
from gradcheck_adapter.run.program import UserOp
from gradcheck_adapter.run.worker import Worker
from gradcheck_adapter.wire.channel import Json
from gradcheck_adapter.wire.tensors import Array

from . import _counterpart, _state
from ._held import tensor_spec

KNOWN_DTYPES = (*ALL_DTYPES, *COMPLEX_DTYPES)
FLAGS = ("order", "mode", "seed", "dtype", "timeout", "max_elements")


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    owner = getattr(function, "__self__", None)
    if owner is not None and getattr(function, "__name__", "") in ("apply", "forward", "__call__"):
        function = owner
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def place_of_caller() -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def flags_in(options: dict[str, Any]) -> list[str]:
    """Takes the options that are flags of the command line out of `options`. The rest are keys of the spec."""
    given = {key: options.pop(key) for key in FLAGS if options.get(key) is not None}
    if "dtype" in given:
        dtype = given["dtype"]
        given["dtype"] = getattr(dtype, "__name__", None) or str(getattr(dtype, "name", dtype)).split(".")[-1]
    return [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]


class Live:
    def __init__(self, framework: Framework, function: Function, arguments: Arguments, vjp: Function | None) -> None:
        self.framework, self.arguments, self.vjp = framework, arguments, vjp
        self.op = name_of(function)
        self.counterparts: dict[str, UserOp] = {}
        self.outline = outline = OUTLINES[framework.name]
        homes = (outline, PLAIN) if outline.takes_plain_arrays else (outline,)
        own = {name: leaf for name, leaf in arguments.leaves.items() if is_tensor(leaf) and outline_of(leaf) in homes}
        self.pattern_class: type[Pattern] = framework.pattern or Pattern
        own.update({name: leaf for name, leaf in arguments.leaves.items() if self.pattern_class.is_sparse(leaf)})
        self.tensors: dict[str, Any] = {}  # A sparse one is here as its stored values.
        self.patterns: dict[str, Pattern] = {}
        self.values: dict[str, tuple[Array, str]] = {}  # Of those tensors, before the function has run.
        for name, leaf in own.items():
            if dtype_of(leaf) in KNOWN_DTYPES and self.pattern_class.is_sparse(leaf):
                with contextlib.suppress(NotImplementedError):
                    self.patterns[name], self.tensors[name] = self.pattern_class.of(leaf)
            elif dtype_of(leaf) in KNOWN_DTYPES and is_dense(leaf):
                self.tensors[name] = leaf
        if any(outline.is_traced(leaf) for leaf in self.tensors.values()):
            raise NotCheckable("an argument is being traced, so it has no values to check at")
        # Float arguments that cannot be given other values.
        self.unchecked = {
            name: leaf
            for name, leaf in arguments.leaves.items()
            if is_array(leaf)
            and name not in self.tensors
            and stands_for_floats(leaf)
            and outline_of(leaf) in (*homes, None)
        }
        self.detached = {name: outline.as_constant(x) for name, x in self.unchecked.items() if takes_gradient(x)}
        self.remarks: Json = {}
        self.learn = framework.learn
        self.suppressor = Suppressor()
        others = {name: leaf for name, leaf in arguments.leaves.items() if name not in own}
        self.attributes = {name: leaf for name, leaf in others.items() if is_json(leaf)}
        self.unsaved = [name for name in arguments.given - self.tensors.keys() - self.attributes.keys()]
        self.unstated = [name for name, pattern in self.patterns.items() if not pattern.fits_a_spec()]
        self.unsaved += [f"the pattern of {name}" for name in self.unstated]
        roots = [function, {name: leaf for name, leaf in others.items() if name not in self.attributes}]
        self.owned: Owned = (framework.owned or Owned)(roots if roots[1] else function, list(arguments.leaves))

    def call(self, values: dict[str, Any]) -> Any:
        if self.learn:
            learn, self.learn = self.learn, None

            def run() -> list[Any]:
                seed_python(0)
                self.owned.start({})
                return flatten(self.arguments.call(values))

            learn(lambda: self.suppressor(run))
            seed_python(0)
            self.owned.start({})
        return self.arguments.call({**self.detached, **values})

    def find_parameters(self, originals: Mapping[int, Any]) -> None:
        """Runs the function, to see which parameters it uses. `originals` has what an argument is a copy of, by id."""
        self.values = {name: self.value_of(tensor) for name, tensor in self.tensors.items()}
        dress = self.framework.as_made(self.tensors)
        tracked = {name for name, tensor in self.tensors.items() if takes_gradient(tensor)}

        def inputs(is_tracked: bool) -> dict[str, Any]:
            fresh = {name: self.framework.tensor(*value) for name, value in self.values.items()}
            fresh.update(dress(fresh, ()) if dress else {})
            for name, x in fresh.items() if is_tracked else ():
                fresh[name] = self.outline.as_intermediate(x, name in tracked)
            fresh.update({name: pattern.holding(fresh[name]) for name, pattern in self.patterns.items()})
            return fresh

        def run(is_tracked: bool) -> list[Any]:
            self.owned.start({})
            return flatten(self.call(self.owned.made_afresh(lambda: inputs(is_tracked))))

        def finds_them(is_tracked: bool) -> bool:
            self.owned.keep_used(lambda: run(is_tracked))
            return True

        # An op that throws will do so again in the check, which reports it. One may need to free its inputs, or to
        # differentiate them itself.
        if self.framework.owned and not self.suppressor(lambda: finds_them(False)) and self.framework.frees_storage:
            self.suppressor(lambda: finds_them(True))
        self.owned.restore()
        for name in self.tensors:
            tensor = self.arguments.leaves[name]
            self.owned.claim(name, originals.get(id(tensor), tensor))

    def name_counterparts(self, options: dict[str, Any]) -> None:
        """Makes ops of a callable `reference` and `surrogate`, and leaves their names in `options`."""
        for key in _counterpart.KEYS:
            function = options.get(key)
            if function is None or isinstance(function, str):
                continue
            if not callable(function):
                raise TypeError(f"{key}: this must be a function or the name of an op, not {type(function).__name__}")
            name = name_of(function)
            options[key] = f"{name}_{key}" if name in (self.op, *self.counterparts) else name
            self.counterparts[options[key]] = _counterpart.counterpart_op(key, function, self)

    def value_of(self, tensor: Any) -> tuple[Array, str]:
        if self.pattern_class.is_sparse(tensor):  # A dy.
            tensor = self.pattern_class.as_array(tensor)[0]
        return np.array(self.framework.to_numpy(self.outline.readable(tensor))), dtype_of(tensor)

    def input_spec(self, name: str, value: tuple[Array, str]) -> Json:
        spec, pattern = tensor_spec(*value), self.patterns.get(name)
        if pattern is None or name in self.unstated:
            return spec
        indices = tensor_spec(pattern.indices, pattern.indices.dtype.name)
        return {**spec, **pattern.keys_of_a_spec(), "indices": indices}

    def parameters(self) -> dict[str, Any]:
        return {name: self.owned.value(name) for name in self.owned.parameters if name not in self.tensors}

    def choose_wrt(self, wanted: Any) -> list[str]:
        """Of the arguments that cannot be checked, one that is meant becomes a doubt, and any other a note."""
        parameters = self.parameters()
        floats = {name: x for name, x in {**self.tensors, **self.unchecked}.items() if stands_for_floats(x)}
        if wanted is None:
            tracked = [name for name, x in floats.items() if takes_gradient(x)]
            chosen = [*(tracked or floats), *parameters]
        else:
            chosen = self.arguments.select(wanted, [*floats, *parameters], "wrt")
        kinds = {
            name: dtype_of(x) if is_dense(x) else "neither a dense nor a sparse tensor"
            for name, x in self.unchecked.items()
        }
        faults = {name: f"{name} is {kind}, which gradcheck cannot differentiate" for name, kind in kinds.items()}
        notes = [f"{fault}, so it is a constant" for name, fault in faults.items() if name not in chosen]
        if self.arguments.merges:
            notes += [f"{name} is the same tensor as {first}" for name, first in self.arguments.repeats.items()]
        self.remarks["notes"] = notes
        if doubts := [fault for name, fault in faults.items() if name in chosen]:
            self.remarks["doubt"] = "; ".join(doubts) + "; leave it out of wrt to check the rest alone"
        elif not chosen and not self.owned.unchecked:
            raise TypeError("there is no float argument and no trainable parameter, so there is no gradient to check")
        return [name for name in chosen if name not in faults]

    def keep_as_called(self, wrt: list[str]) -> None:
        """In some frameworks, a call says itself which of its tensors take a gradient."""
        if any(takes_gradient(tensor) is not None for tensor in [*self.tensors.values(), *self.parameters().values()]):
            tracked = [name for name, tensor in self.tensors.items() if takes_gradient(tensor)]
            if tracked or self.parameters():
                self.owned.as_called = [*tracked, *self.parameters()]
                # Code that is handed a module's parameters has picked those that take a gradient.
                held = self.owned.parameters
                self.owned.always_tracked = [name for name in tracked if name not in wrt or name in held]

    def worker(self) -> Worker:
        def forward(**inputs: Any) -> Any:
            return self.call({name: tensor for name, tensor in inputs.items() if name not in self.attributes})

        def backward(upstream: Any, /, **inputs: Any) -> dict[str, Any]:
            floats = [name for name, tensor in inputs.items() if is_array(tensor) and is_float(tensor)]
            floats.sort(key=list(self.arguments.leaves).index)
            returned = self.arguments.call(
                {name: inputs[name] for name in inputs.keys() - self.attributes.keys()}, self.vjp, upstream
            )
            if isinstance(returned, dict) and returned.keys() <= inputs.keys():
                return returned
            found = [
                item
                for part in (returned if isinstance(returned, (list, tuple)) else [returned])
                for item in flatten(part, True) or [None]
            ]
            found = found if len(found) == len(floats) else [item for item in found if item is not None]
            if len(found) != len(floats):
                raise TypeError(
                    f"vjp must return one gradient for each of {', '.join(floats)}, but returned {len(found)}"
                )
            return dict(zip(floats, found))

        dress = self.framework.as_made({**self.parameters(), **self.tensors})
        ops = {**self.counterparts, self.op: UserOp(forward, owned=self.owned, dress=dress, remarks=self.remarks)}
        if self.vjp:
            ops[f"{self.op}_vjp"] = UserOp(backward)
        worker = Worker(self.framework, ops, "")
        worker.suppressor, worker.sparse.own = self.suppressor, self.patterns
        return worker


def restore(owners: list[Owned]) -> None:
    for owned in owners:
        owned.restore()


@contextlib.contextmanager
def live(
    function: Function,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None,
    vjp: Function | None,
    name: str | None,
    merges: bool = False,
) -> Iterator[Live]:
    if not callable(function):
        raise TypeError(f"the first argument must be the function to check, not {type(function).__name__}")
    arguments = Arguments(function, args, kwargs or {}, merges)
    name = name or arguments.framework(function) or (PLAIN.name if vjp else None)
    if name is None and not any(map(is_array, arguments.leaves.values())):
        raise TypeError("there is no float tensor among the arguments; Python numbers are constants")
    if name is None:
        raise TypeError("NumPy has no autodiff: pass the backward pass as vjp=, or name a framework=")
    if (name == PLAIN.name) != (vjp is not None):
        raise TypeError(
            "vjp= goes with NumPy arrays, and only with them; a framework's own gradient is checked as it is"
        )
    if name not in OUTLINES:
        raise ValueError(f"framework: {name!r} is not one of {', '.join(OUTLINES)}")
    given = [leaf for leaf in arguments.leaves.values() if outline_of(leaf) is OUTLINES[name] and is_tensor(leaf)]
    with _state.borrowed(name, OUTLINES[name].device_of(function, given)) as framework:
        call = Live(framework, function, arguments, vjp)
        try:
            yield call
        finally:
            owners = [*(op.owned for op in call.counterparts.values() if op.owned), call.owned]
            try:
                restore(owners)
            except BaseException:  # A second Ctrl-C must not leave doubles in the program.
                restore(owners)
                raise
