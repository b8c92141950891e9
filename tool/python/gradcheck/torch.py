"""Drop-ins for torch.autograd.gradcheck and gradgradcheck."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from gradcheck_adapter.errors import NotCheckable
from gradcheck_adapter.frameworks.torch.sparse import TorchPattern
from gradcheck_adapter.frameworks.torch.unmasked import unmasked

from . import _drop_in, _state

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]

_TORCHS = sys.modules["torch.autograd.gradcheck"]
_ORIGINALS = {1: _drop_in.original_of(_TORCHS.gradcheck), 2: _drop_in.original_of(_TORCHS.gradgradcheck)}
GradcheckError: type[Exception] = _TORCHS.GradcheckError
_TOLERANCES = {"atol": 1e-5, "rtol": 1e-3}  # Torch's defaults.
_UNMASKED = "\nThe elements that a sparse input does not store count too; masked=True leaves them out."
_NOT_OURS = ("check_batched_forward_grad", "check_grad_dtypes", "nondet_tol")


def _run(order: int, func: Callable[..., Any], inputs: Any, options: dict[str, Any]) -> bool:
    __tracebackhide__ = True
    original = _ORIGINALS[order]
    options = {key: value for key, value in options.items() if value is not None or key not in _TOLERANCES}
    args = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    wrt = [k for k, x in enumerate(args) if isinstance(x, torch.Tensor) and x.requires_grad]
    if not wrt or _drop_in.is_delegating():
        return bool(original(func, inputs, **options))  # With nothing to differentiate, it raises.

    reason = ", ".join(key for key in _NOT_OURS if options.get(key))
    if not options.get("check_backward_ad", options.get("check_rev_over_rev")):
        reason = reason or "reverse mode is switched off"
    elif not options["nondet_tol"]:
        dys = options.get("grad_outputs")
        wants_forward = options.get("check_forward_ad") or options.get("check_fwd_over_rev")
        wanted = {
            "forward": wants_forward,
            "vmap": options["check_batched_grad"],
            "unused": options["check_undefined_grad"],
        }
        given = {
            "wrt": wrt,
            "order": order,
            # Torch batches dy alone, so an op need have no rule for the other forms of vmap.
            "ways": ["all", "forward"] if wants_forward else ["all"],
            "skip": ["compile", "autocast", *(way for way, is_wanted in wanted.items() if not is_wanted)],
            "dys": dys if dys is None or isinstance(dys, (tuple, list)) else [dys],
        }
        try:
            call = (func, args) if options["masked"] else unmasked(func, args, wrt)
            checked = _drop_in.check_with_options(*call, given)
        except (NotCheckable, ValueError) as error:
            return bool(_drop_in.delegate(str(error), original, func, inputs, **options))
        if checked.result.verdict == "fail" and options.keys() & _TOLERANCES:
            standing = _drop_in.within_tolerance(
                checked,
                options.get("atol", _TOLERANCES["atol"]),
                options.get("rtol", _TOLERANCES["rtol"]),
                lambda: _drop_in.ask(original, func, inputs, **{**options, "raise_exception": False}),
                lambda share: _drop_in.check_with_options(*call, {**given, "tolerance": share}),
            )
            if standing is None:
                _drop_in.tally["within the caller's tolerance"] += 1
                return True
            checked = standing
        result, own_error = checked
        if result.verdict == "fail":
            _drop_in.tally["fail"] += 1
            finding = result.findings[0]
            # Torch lets the function's own exception through.
            if own_error and finding.traceback and (finding.way == "forward" or finding.cause != "circumstance"):
                raise own_error
            if options["raise_exception"]:
                raise GradcheckError(str(result) + (_UNMASKED if call[0] is not func else ""))
            return False
        missed = [way for way in ("forward", "vmap") if wanted[way] and way not in result.ways]
        if order == 2 and wanted["vmap"]:
            missed.append("vmap at second order")
        reason = result.reason or reason or ", ".join(missed)
    if reason:
        return bool(_drop_in.delegate(reason, original, func, inputs, **options))
    _drop_in.tally["pass"] += 1
    if not options["check_undefined_grad"]:
        return True
    if order == 2:
        func, args = _gradient_of(func, args, options["grad_outputs"])
    return _takes_undefined_gradients(func, args, options["raise_exception"])


def _gradient_of(func: Callable[..., Any], args: tuple[Any, ...], dys: Any) -> tuple[Callable[..., Any], Any]:
    """The backward pass as a function of the arguments and of dy, and a call of it."""

    def outputs_of(*given: Any) -> Any:
        return _TORCHS._differentiable_outputs(func(*given))

    def gradient(*given: Any) -> Any:
        xs = [x for x in given[: len(args)] if isinstance(x, torch.Tensor) and x.requires_grad]
        outputs = outputs_of(*given[: len(args)])
        found = torch.autograd.grad(outputs, xs, given[len(args) :], create_graph=True, allow_unused=True)
        return tuple(g for g in found if g is not None)

    if dys is None:
        with _state.borrowed("torch"):
            dys = [torch.randn_like(y).requires_grad_() for y in outputs_of(*args)]
    dys = dys if isinstance(dys, (tuple, list)) else [dys]
    return gradient if dys else func, (*args, *dys)


def _takes_undefined_gradients(func: Callable[..., Any], args: tuple[Any, ...], raises: bool) -> bool:
    """A backward pass in which no output has a gradient is no way of ours, so torch's own test runs."""

    def with_dense_outputs(*given: Any) -> Any:
        outputs = _TORCHS._as_tuple(func(*given))
        return tuple(TorchPattern.as_array(y)[0] if TorchPattern.is_sparse(y) else y for y in outputs)

    try:
        with _state.borrowed("torch"):
            outputs = _TORCHS._differentiable_outputs(with_dense_outputs(*args))
            return not outputs or bool(_TORCHS._test_undefined_backward_mode(with_dense_outputs, outputs, args))
    except GradcheckError:
        if raises:
            raise
        return False


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float | None = None,
    rtol: float | None = None,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Takes what torch's takes. What passes its rule under an `atol` or `rtol` that is given is no failure."""
    options = {key: value for key, value in locals().items() if key not in ("func", "inputs")}
    __tracebackhide__ = True
    return _run(1, func, inputs, options)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float | None = None,
    rtol: float | None = None,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """Likewise, to second order."""
    options = {key: value for key, value in locals().items() if key not in ("func", "inputs")}
    __tracebackhide__ = True
    return _run(2, func, inputs, options)
