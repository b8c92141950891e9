"""A drop-in for jax.test_util.check_grads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.test_util
from gradcheck_adapter.errors import NotCheckable
from gradcheck_adapter.run.arguments import is_float, is_tensor

from . import _drop_in

__all__ = ["check_grads"]

_ORIGINAL = _drop_in.original_of(jax.test_util.check_grads)


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Takes what JAX's takes. What passes its rule under an `atol` or `rtol` that is given is no failure."""
    __tracebackhide__ = True
    args = tuple(args)
    # JAX's checker differentiates Python numbers too.
    arrays = jax.tree.map(lambda x: jax.numpy.asarray(x) if isinstance(x, (float, complex)) else x, args)
    wants_forward = "fwd" in modes or "lin" in modes
    given = {
        "framework": "jax",
        "wrt": [k for k, x in enumerate(arrays) if any(is_tensor(v) and is_float(v) for v in jax.tree.leaves(x))],
        "order": min(max(order, 1), 2),
        "ways": "forward" if wants_forward else None,
    }

    def passes_original() -> bool:
        try:
            _drop_in.ask(_ORIGINAL, f, args, order, modes, atol, rtol, eps)
        except AssertionError:
            return False
        return True

    try:
        if not given["wrt"]:
            raise NotCheckable("no argument is a float")
        checked = _drop_in.check_with_options(f, arrays, given)
    except (NotCheckable, ValueError) as error:
        reason = str(error)
    else:
        if checked.result.verdict == "fail" and (atol is not None or rtol is not None):
            standing = _drop_in.within_tolerance(
                checked,
                atol if isinstance(atol, (int, float)) else 0,  # JAX also takes a table by dtype.
                rtol if isinstance(rtol, (int, float)) else 0,
                passes_original,
                lambda share: _drop_in.check_with_options(f, arrays, {**given, "tolerance": share}),
            )
            if standing is None:
                _drop_in.tally["within the caller's tolerance"] += 1
                return
            checked = standing
        result, own_error = checked
        finding = result.findings[0] if result.findings else None
        # Forward mode is held to reverse mode, which need not work if it was not asked for.
        is_settled = "rev" in modes or (finding.way == "forward" if finding else result.verdict == "pass")
        if is_settled:
            _drop_in.tally[result.verdict] += 1
        if finding and is_settled:
            raise own_error if own_error and finding.traceback else AssertionError(str(result))
        reason = "any order above 2" if order > 2 else result.reason or ""
        if finding or (wants_forward and "forward" not in result.ways):
            reason = reason or "there is no verified reverse mode to hold forward mode to"
    if reason:
        _drop_in.delegate(reason, _ORIGINAL, f, args, order, modes, atol, rtol, eps)
