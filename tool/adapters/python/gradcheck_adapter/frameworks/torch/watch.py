"""torch.autograd.Function, and the ops of torch.library."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
from gradcheck._watch.recorder import NotReplayable, Recorder, Sighting
from torch.utils._python_dispatch import _disable_current_modes

from gradcheck_adapter.run.passes import flatten

from . import applying
from .as_made import as_made

COLLECTIVE = "it calls torch.distributed, and a collective is never replayed"


def refuse_failed_collectives(findings: list[Any]) -> None:
    folder = os.path.join(os.path.dirname(torch.__file__), "distributed", "")
    if any(folder in (finding.traceback or "") for finding in findings):
        raise NotReplayable(COLLECTIVE)


def copy(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor.copy()
    # A clone keeps the strides of a dense tensor only.
    values = tensor.detach().clone()
    if tensor.layout == torch.strided and not tensor.is_nested and (dress := as_made({"x": tensor.detach()})):
        values = dress({"x": values}, ()).get("x", values)
    return values.requires_grad_(tensor.requires_grad)


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """What is done meanwhile is no part of a trace, or of what a mode of the program's observes."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            yield
    finally:
        torch._C._set_tracing_state(state)


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, dict)):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def refuse_collectives(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Runs both passes once, and stops them at the door of torch.distributed."""
    from gradcheck._engine import Hung

    from gradcheck_adapter.run.arguments import Arguments, is_tensor

    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return  # A collective then throws, which the check shows.
    met = []

    def guard(frame: Any, event: str, callee: Any) -> None:
        module = getattr(callee, "__module__", None) if event == "c_call" else frame.f_globals.get("__name__")
        op = frame.f_locals.get("self") if module == "torch._ops" and frame.f_code.co_name == "__call__" else None
        if event in ("call", "c_call") and (
            str(module).startswith(("torch.distributed", "torch._C._distributed")) or "c10d" in str(op)
        ):
            met.append(module)
            raise NotReplayable

    arguments = Arguments(function, args, kwargs)
    inputs = {name: copy(leaf) for name, leaf in arguments.leaves.items() if is_tensor(leaf)}
    profile = sys.getprofile()
    # The first backward pass of a process imports parts of torch.distributed.
    torch.ones(1, requires_grad=True).backward(torch.ones(1))
    try:
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            sys.setprofile(guard)
            writable = {name: x.clone() if isinstance(x, torch.Tensor) else x for name, x in inputs.items()}
            outputs = [y for y in flatten(arguments.call(writable)) if y.requires_grad]
            torch.autograd.grad(
                outputs,
                [x for x in inputs.values() if getattr(x, "requires_grad", False)],
                [torch.ones_like(y) for y in outputs],
                allow_unused=True,
            )
    except Exception:
        pass  # The check will meet it again.
    except Hung:
        raise NotReplayable("it is too slow to be searched for collectives; raise --timeout") from None
    finally:
        sys.setprofile(profile)
    if met:
        raise NotReplayable(COLLECTIVE)


def refuse_stitches(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """An op may only attach a gradient to a value that its caller has computed. What it differentiates is then not
    in the op."""
    from gradcheck_adapter.run.arguments import Arguments

    arguments = Arguments(function, args, kwargs)
    given = {name: x for name, x in arguments.leaves.items() if getattr(x, "layout", None) == torch.strided}
    inputs = {name: x.detach().clone() for name, x in given.items()}
    try:
        with torch.no_grad():
            outputs = flatten(arguments.call(inputs))
    except Exception:
        return  # The finding stands.
    fixed = {x.data_ptr(): name for name, x in inputs.items() if not given[name].requires_grad and x.numel()}
    names = [fixed.get(y.data_ptr()) if y.layout == torch.strided else None for y in outputs]
    if names and all(name and torch.equal(inputs[name], given[name]) for name in names):
        raise NotReplayable(f"it only gives a gradient to its argument {names[0]}, which is computed outside it")


def install(recorder: Recorder) -> None:
    steps = None
    if recorder.step:
        from .step.watch import StepWatcher

        steps = StepWatcher(recorder.step, functools.partial(recorder.check_step, "torch"), recorder.is_ours)
        steps.install()

    def record(op: str, function: Any, source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tensors = tensors_in([args, kwargs])
        if not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors):
            return
        sighting = Sighting(op, "torch", function, source, functools.partial(refuse_collectives, function))
        sighting.review = refuse_failed_collectives
        sighting.excuse = functools.partial(refuse_stitches, function)
        if torch._C._are_functorch_transforms_active() or any(
            type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_meta for x in tensors
        ):
            return recorder.skip(sighting, "its inputs were traced, or wrapped by torch.func or a subclass")
        with recorder.harmless(sighting), unseen():
            recorder.record(sighting, args, kwargs, copy)

    plain_apply = getattr(torch.autograd.Function.apply, "__func__", applying.apply)

    @functools.wraps(plain_apply)
    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        is_torchs = cls.__module__.startswith("torch.") and not cls.__module__.startswith("torch.distributed")
        if not torch.compiler.is_compiling() and not is_torchs and recorder.notices(cls.__name__):
            record(cls.__name__, cls.apply, getattr(cls.backward, "__wrapped__", cls.backward), args, kwargs)
        return plain_apply(cls, *args, **kwargs)

    torch.autograd.Function.apply = classmethod(apply)

    library = sys.modules.get("torch._library.autograd")
    plain_make = getattr(library, "make_autograd_impl", None)

    def make_autograd_impl(op: Any, info: Any) -> Any:
        kernel = plain_make(op, info)  # type: ignore[misc]

        def watched(keys: Any, *args: Any, **kwargs: Any) -> Any:
            if (
                info._backward_fn
                and not getattr(info._backward_fn, "__module__", "").startswith("torch.")
                and recorder.notices(op._opname)
            ):
                record(op._opname, by_schema(op), info._backward_fn, args, kwargs)
            return kernel(keys, *args, **kwargs)

        return watched

    if plain_make:
        vars(library)["make_autograd_impl"] = make_autograd_impl

    plain_compile = torch.compile

    @functools.wraps(plain_compile)
    def compile(*args: Any, **kwargs: Any) -> Any:
        if steps:
            steps.note_compile()
        if recorder.notices("torch.compile"):
            recorder.skip(
                Sighting("torch.compile", "torch", plain_compile, None),
                "custom gradients in compiled code are not seen; set TORCH_COMPILE_DISABLE=1",
            )
        return plain_compile(*args, **kwargs)

    if os.environ.get("TORCH_COMPILE_DISABLE") != "1":
        torch.compile = compile


def by_schema(op: Any) -> Any:
    """The op, as a function whose signature has the names of its schema."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    function.__name__ = op._opname
    names = [argument.name for argument in op._schema.arguments if not argument.kwarg_only]
    vars(function)["__signature__"] = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    )
    return function
