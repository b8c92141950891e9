"""Runs a jaxpr one equation at a time, with its loops unrolled, onto a tape."""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.places.flows import Flows, Suspect
from gradcheck_adapter.places.sites import Site
from gradcheck_adapter.places.stops import Cut, Forward, Tensors
from gradcheck_adapter.places.tape import Gradients, Node, Tape
from gradcheck_adapter.places.trial import Passes
from gradcheck_adapter.wire.tensors import Array

from ..target import to_numpy
from .cuts import Cuts
from .equations import JAX, Body, Equation, is_float, linearised

USES_TO_COMPILE = 8  # In a loop, an equation soon repays what its gradient takes to compile.


def pull(function: Function, moving: tuple[int, ...], reached: tuple[int, ...], args: Any, dys: Any) -> Any:
    def call(*xs: Native) -> list[Native]:
        given = dict(zip(moving, xs))
        outputs = function(*[given.get(k, x) for k, x in enumerate(args)])
        return [outputs[k] for k in reached]

    outputs, back = jax.vjp(call, *[args[k] for k in moving])
    # JAX's complex cotangents are the conjugates of the slopes.
    return back([jnp.asarray(dy).astype(y.dtype) for y, dy in zip(outputs, dys)])


def conjugate(array: Array) -> Array:
    return array.conj() if array.dtype.kind == "c" else array


class Trial:
    def __init__(self, cuts: Cuts, flows: Flows, by_module: bool) -> None:
        self.cuts, self.flows = cuts, flows
        self.tape = Tape(flows, to_numpy, is_float)
        self.held: set[Equation] = set()
        self.counts: collections.Counter[Any] = collections.Counter()
        self.uses: collections.Counter[Any] = collections.Counter()
        self.compiled: dict[Any, Function] = {}
        self.is_at_point = False

    def differentiate(self, passes: Passes, held: Collection[Cut]) -> list[Array | None]:
        self.tape.is_recording = self.is_at_point = True
        leaves, outputs = self.start(self.cuts.point, held)
        return self.tape.backward(outputs, passes.dys(), leaves)

    def forward(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        if not self.cuts.seen:
            self.is_at_point = True
            self.start(self.cuts.point, held)
        self.is_at_point = False
        return [y.value for y in self.start([inputs[name] for name in self.cuts.wrt], held)[1]]

    def start(self, xs: list[Native], held: Collection[Cut]) -> tuple[list[Node], list[Node]]:
        self.held, self.counts = {cut.value for cut in held}, collections.Counter()
        leaves = [Node(x, True) for x in xs]
        return leaves, self.run(self.cuts.body, leaves)

    def run(self, body: Body, args: list[Node]) -> list[Node]:
        return body.run(args, Node, self.apply)

    def key(self, equation: Equation) -> Any:
        """The same in another precision, where the jaxpr may have other casts."""
        self.counts[equation.name, equation.frames] += 1
        return equation.name, equation.frames, self.counts[equation.name, equation.frames]

    def at_point(self, key: Any, values: list[Native]) -> Any:
        if self.is_at_point:
            self.cuts.seen[key] = values
        return self.cuts.seen.get(key, values)

    def apply(self, equation: Equation, args: list[Node]) -> list[Node]:
        values = [x.value for x in args]
        is_tracked = any(x.is_tracked for x in args)
        if equation.is_cut:
            fixed = self.at_point(self.key(equation), values)
            return [Node((fixed if equation in self.held else values)[0])]
        if is_tracked and equation.bodies and equation.primitive != "while" and not equation.is_jaxs_own():
            return getattr(self, f"run_{equation.primitive}", self.run_call)(equation, args)
        if not is_tracked:
            return list(map(Node, equation.bind(*values)))
        key, function = self.key(equation), equation.bind
        if equation in self.held:
            point = self.at_point(key, values)

            def function(*xs: Native) -> list[Native]:
                return linearised(equation, point, list(xs))

        suspect = None if equation in self.held else functools.partial(self.suspect_of, equation)
        pullback = functools.partial(self.pullback, function, args)
        return self.tape.note(key, suspect, args, function(*values), pullback)

    def suspect_of(self, equation: Equation) -> Suspect:
        if rule := equation.rule:
            return self.flows.suspect("rule", Site.of([rule.definition, *equation.frames], JAX), rule.name)
        return self.flows.suspect("op", Site.of(equation.frames, JAX), equation.name.strip("_"))

    def pullback(self, function: Function, args: list[Node], dys: Gradients) -> Gradients:
        moving = tuple(k for k, x in enumerate(args) if x.is_tracked)
        reached = tuple(k for k, dy in enumerate(dys) if dy is not None)
        key, back = (function, moving, reached), functools.partial(pull, function, moving, reached)
        self.uses[key] += 1
        if self.uses[key] == USES_TO_COMPILE:
            self.compiled[key] = jax.jit(back)
        found = self.compiled.get(key, back)([x.value for x in args], [conjugate(dy) for dy in dys if dy is not None])
        gradients = dict(zip(moving, found))
        return [conjugate(to_numpy(gradients[k])) if k in gradients else None for k in range(len(args))]

    def run_call(self, equation: Equation, args: list[Node]) -> list[Node]:
        return self.run(equation.bodies[0], args)

    def run_cond(self, equation: Equation, args: list[Node]) -> list[Node]:
        return self.run(equation.bodies[int(np.clip(args[0].value, 0, len(equation.bodies) - 1))], args[1:])

    def run_scan(self, equation: Equation, args: list[Node]) -> list[Node]:
        params = equation.params
        first, count, length = params["num_consts"], params["num_carry"], params["length"]
        if not length:
            return list(map(Node, equation.bind(*[x.value for x in args])))
        carry, rows = args[first : first + count], [self.unstacked(x) for x in args[first + count :]]
        ys: list[Any] = [None] * length
        for k in reversed(range(length)) if params["reverse"] else range(length):
            results = self.run(equation.bodies[0], [*args[:first], *carry, *(row[k] for row in rows)])
            carry, ys[k] = results[:count], results[count:]
        return [*carry, *map(self.stacked, zip(*ys))]

    def unstacked(self, x: Node) -> list[Node]:
        if not x.is_tracked:
            return list(map(Node, x.value))
        rows = list(np.asarray(x.value))
        zeros = np.zeros_like(to_numpy(rows[0]))
        return self.tape.note(None, None, [x], rows, lambda dys: [np.stack([zeros if g is None else g for g in dys])])

    def stacked(self, rows: tuple[Node, ...]) -> Node:
        stack = (np.stack if is_float(rows[0].value) else jnp.stack)([row.value for row in rows])
        if not any(row.is_tracked for row in rows):
            return Node(stack)
        return self.tape.note(None, None, rows, [stack], lambda dys: list(map(np.asarray, dys[0])))[0]  # type: ignore[arg-type]
