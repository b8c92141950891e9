"""`stop_gradient` and custom gradients, wherever they lie in a jaxpr. To hold one, the function runs at the checked
point and at the other in step, so that a loop needs no record of its rounds."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.places.sites import Site
from gradcheck_adapter.places.stops import BadStop, Cut, Forward, Tensors

from .equations import JAX, Body, Equation, are_equal, linearised, trace

Pair = tuple[Native, Native]  # At the checked point, and at the other.


def twice(value: Native) -> Pair:
    return value, value


class InStep:
    def __init__(self, flags: dict[Equation, Native], rules: Collection[Equation]) -> None:
        self.flags, self.rules = flags, rules

    def run(self, body: Body, args: Any) -> list[Pair]:
        return body.run(args, twice, self.apply)

    def apply(self, equation: Equation, args: list[Pair]) -> Any:
        point, live = ([pair[side] for pair in args] for side in (0, 1))
        if equation in self.flags:
            return [(point[0], jax.lax.stop_gradient(jnp.where(self.flags[equation], point[0], live[0])))]
        if equation in self.rules:
            return zip(equation.bind(*point), linearised(equation, point, live))
        if any(part in self.flags or part in self.rules for part in equation.within):
            return getattr(self, f"run_{equation.primitive}", self.run_call)(equation, args)
        outputs = equation.bind(*point)
        return zip(outputs, outputs if all(a is b for a, b in args) else equation.bind(*live))

    def run_call(self, equation: Equation, args: list[Pair]) -> Any:
        return self.run(equation.bodies[0], args)

    def run_cond(self, equation: Equation, args: list[Pair]) -> Any:
        return jax.lax.switch(args[0][1], [functools.partial(self.run, body) for body in equation.bodies], args[1:])

    def run_scan(self, equation: Equation, args: list[Pair]) -> Any:
        params = equation.params
        first, count = params["num_consts"], params["num_carry"]

        def step(carry: list[Pair], xs: list[Pair]) -> Any:
            results = self.run(equation.bodies[0], [*args[:first], *carry, *xs])
            return results[:count], results[count:]

        start, xs = args[first : first + count], args[first + count :]
        carry, ys = jax.lax.scan(step, start, xs, params["length"], params["reverse"])
        return [*carry, *ys]

    def run_while(self, equation: Equation, args: list[Pair]) -> Any:
        test, first = equation.params["cond_jaxpr"], equation.params["cond_nconsts"]
        start = first + equation.params["body_nconsts"]
        return jax.lax.while_loop(
            lambda carry: jax.extend.core.jaxpr_as_fun(test)(*[live for _, live in [*args[:first], *carry]])[0],
            lambda carry: self.run(equation.bodies[0], [*args[first:start], *carry]),
            args[start:],
        )


class Cuts:
    def __init__(self) -> None:
        self.found: list[Cut] = []
        self.idle_names: set[str] = set()
        self.compiled: dict[frozenset[Equation], Function] = {}
        self.seen: dict[Any, Native] = {}  # What the trial's cuts have at the point.

    def record(self, f: Forward, inputs: Tensors, wrt: list[str]) -> list[Native]:
        self.inputs, self.wrt, self.point = inputs, wrt, [inputs[name] for name in wrt]
        try:
            self.body = trace(lambda *xs: f({**inputs, **dict(zip(wrt, xs))}), self.point)
        except jax.errors.JAXTypeError as error:
            f(inputs)
            raise BadStop(f"stops: JAX cannot trace the function: {str(error).splitlines()[0]}") from None
        for equation in (part for top in self.body.equations for part in (top, *top.within)):
            if equation.is_cut:
                site = Site(equation.frames)
                self.found.append(Cut("cut", site, site.names(), value=equation))
            elif rule := equation.rule:
                site = Site.of([rule.definition, *equation.frames], JAX)
                self.found.append(Cut("rule", site, rule.names, "a custom gradient", equation))
        return []

    def hold(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        xs = [inputs[name] for name in self.wrt]
        is_recorded = [(x.shape, x.dtype) for x in xs] == [(x.shape, x.dtype) for x in self.point] and all(
            are_equal(inputs[name], self.inputs[name]) for name in inputs.keys() - self.wrt
        )
        if not is_recorded:
            return f(inputs)
        cuts = [cut for cut in self.found if cut.kind == "cut"]
        rules = frozenset(cut.value for cut in held if cut.kind == "rule")

        def run(flags: Native, point: list[Native], xs: list[Native]) -> list[Native]:
            in_step = InStep({cut.value: flags[k] for k, cut in enumerate(cuts)}, rules)
            return [live for _, live in in_step.run(self.body, list(zip(point, xs)))]

        compiled = self.compiled.setdefault(rules, jax.jit(run))
        outputs: list[Native] = compiled(np.array([cut in held for cut in cuts], bool), self.point, xs)
        return outputs
