"""JAX has no way to mark an argument or a result of a `custom_vjp` as having no gradient, as a solver's first guess
and its state have none. So what the rule ignores is left out, unless the program is seen to differentiate it."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from gradcheck_adapter.run.arguments import Arguments, is_float, is_tensor


class Usage:
    """Of one kind of call."""

    def __init__(self) -> None:
        self.inputs: set[str] = set()
        self.outputs: set[int] = set()

    def observe(self, traced: dict[str, Any], result: Any) -> Any:
        """The same result. Differentiating it shows what takes part, and computes nothing more."""
        leaves, tree = jax.tree.flatten(result)
        floats = {k: y for k, y in enumerate(leaves) if is_tensor(y) and is_float(y)}
        if not floats or len(floats) + len(traced) <= 2:
            return result

        def forward(xs: dict[str, Any], ys: dict[int, Any]) -> Any:
            self.inputs.update(name for name, x in xs.items() if x.perturbed)
            return {k: y.value for k, y in ys.items()}, None

        def backward(_: None, dys: dict[int, Any]) -> Any:
            used = {k: dy for k, dy in dys.items() if not isinstance(dy, SymbolicZero)}
            self.outputs.update(used)
            return None, {k: used.get(k) for k in dys}

        tap = jax.custom_vjp(lambda xs, ys: ys)
        tap.defvjp(forward, backward, symbolic_zeros=True)
        tapped = tap(traced, floats)
        return tree.unflatten([tapped.get(k, y) for k, y in enumerate(leaves)])

    def narrowed(self, arguments: Arguments, wrt: list[str]) -> tuple[dict[str, Any], list[str]]:
        """Options that leave those out, and notes that say so."""
        arrays = {name: jax.numpy.asarray(x) for name, x in arguments.leaves.items() if is_tensor(x)}
        ys, back = jax.vjp(lambda xs: jax.tree.leaves(arguments.call({**arrays, **xs})), {n: arrays[n] for n in wrt})
        floats, draws = [k for k, y in enumerate(ys) if is_float(y)], np.random.default_rng(0)
        zeros = [np.zeros(y.shape, y.dtype if k in floats else jax.dtypes.float0) for k, y in enumerate(ys)]
        if len(floats) + len(wrt) <= 2:
            return {}, []
        compiled, reached = jax.jit(back), {}
        for k in floats:
            dy = np.asarray(draws.uniform(1, 2, ys[k].shape), ys[k].dtype)
            reached[k] = {name for name, g in compiled([*zeros[:k], dy, *zeros[k + 1 :]])[0].items() if g.any()}
        if not any(reached.values()):
            return {}, []
        inputs = [name for name in wrt if name not in self.inputs.union(*reached.values())]
        outputs = [k for k in floats if not reached[k] and k not in self.outputs]
        options: dict[str, Any] = {"wrt": [name for name in wrt if name not in inputs]}
        if outputs:
            options["dys"] = [
                {"shape": list(y.shape)} if k in floats and k not in outputs else None for k, y in enumerate(ys)
            ]
        left_out = ", ".join([*inputs, *(f"output {k}" for k in outputs)])
        note = f"left out, as neither the rule nor the program differentiates it: {left_out}"
        return options, [note] if left_out else []
