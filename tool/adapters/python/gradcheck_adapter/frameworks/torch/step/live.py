"""The step as the user's own function."""

from __future__ import annotations

import contextlib
import numbers
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradcheck_adapter.framework import Native

from .conventions import Conventions
from .hooks import Hooks
from .journal import Journal
from .observer import Observer, Scout
from .parts import Part, local, whole
from .program import Program, Ran, Suspects
from .ranks import Mishap, Misuse
from .stops import Stops


def named_parameters(model: Any, path: str = "") -> list[tuple[str, Native]]:
    if isinstance(model, torch.nn.Module):
        return list(model.named_parameters(path))
    if isinstance(model, torch.Tensor):
        return [(path or "parameter", model)]
    if isinstance(model, (str, bytes)) or not hasattr(model, "__iter__"):
        raise TypeError(f"model: expected a torch module, or a list of modules and tensors, not {type(model).__name__}")
    members = model.items() if isinstance(model, dict) else enumerate(model)
    return [found for key, member in members for found in named_parameters(member, f"{path}.{key}".lstrip("."))]


def parameters_held_by(optimizer: Any) -> list[Native]:
    if isinstance(optimizer, (list, tuple)):
        return [parameter for each in optimizer for parameter in parameters_held_by(each)]
    if not hasattr(optimizer, "param_groups"):
        raise TypeError(f"optimizer: expected a torch optimizer, or a list of them, not {type(optimizer).__name__}")
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def number_of(loss: Any, source: str) -> float:
    if isinstance(loss, torch.Tensor) and loss.numel() == 1 and not loss.is_complex():
        return float(whole(loss.detach()).item())
    if isinstance(loss, numbers.Real) or (isinstance(loss, np.ndarray) and loss.size == 1):
        return float(np.asarray(loss).item())
    if loss is None and source == "step":
        raise Misuse("the step returned None; return its loss, or give a function that computes it as `loss`")
    shown = f"a tensor of shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else f"a {type(loss).__name__}"
    raise Misuse(f"`{source}` must return the loss as one real number, and it returned {shown}")


def refuse_step(optimizer: Any, *_: Any) -> None:
    raise Misuse(f"the step calls {type(optimizer).__name__}.step(); it must end before that, with gradients in .grad")


class LiveRun(Conventions):
    def __init__(self, live_clips: set[int], skips_backward: bool, at_first_backward: Callable[[], None]) -> None:
        super().__init__()
        self.live_clips, self.skips_backward, self.at_first_backward = live_clips, skips_backward, at_first_backward
        self.roots: list[float] = []

    def backward(self, run: Callable[[], None], roots: list[tuple[Native, Native | None]]) -> None:
        if not self.roots:
            self.at_first_backward()
        with torch.no_grad(), torch._C.DisableTorchFunction():
            terms = [local(root) * (1 if weights is None else local(weights)) for root, weights in roots]
            self.roots.append(sum(term.real.double().sum().item() for term in terms) / self.scale)
        if not self.skips_backward:
            run()

    def clip(self, run: Callable[[], Any], parameters: list[Native], number: int) -> Any:
        """It gets copies, so that what the step goes on to do to the gradients is still judged."""
        if number in self.live_clips:
            return run()
        gradients = [parameter.grad for parameter in parameters]
        try:
            for parameter, gradient in zip(parameters, gradients):
                parameter.grad = None if gradient is None else gradient.clone()
            return run()
        finally:
            for parameter, gradient in zip(parameters, gradients):
                parameter.grad = gradient


class LiveStep(Program):
    def __init__(
        self, step: Callable[[], Any], loss: Callable[[], Any] | None, parts: list[Part], journal: Journal, stops: Stops
    ) -> None:
        super().__init__(parts, journal)
        self.step, self.loss, self.stops = step, loss, stops
        self.live_clips: set[int] = set()
        self.skips_backward = False
        self.draws: list[Any] = []
        self.hooks: Hooks | None = None  # Once the search for a place has begun.
        self.last_roots: list[float] = []
        self.sorted_lines: set[str] = set()
        self.rewritten: set[str] = set()  # The parameters that the step changes before its backward pass.

    @property
    def has_own_objective(self) -> bool:  # type: ignore[override]
        return self.loss is not None or self.stops.is_active

    def changed(self) -> set[str]:
        with torch.utils._python_dispatch._disable_current_modes():
            return {part.name for part in self.parts if self.journal.has_changed(part.values)}

    @contextlib.contextmanager
    def run(self, mode: Any, skips_backward: bool = False) -> Iterator[LiveRun]:
        def at_first_backward() -> None:
            if isinstance(mode, Scout):
                self.rewritten = self.changed()

        run = LiveRun(self.live_clips, skips_backward, at_first_backward)
        with contextlib.ExitStack() as stack:
            for part in self.parts:
                for parameter in (part.parameter, *part.twins):
                    self.journal.keep_gradient(parameter)
                    parameter.grad = None
            stack.callback(lambda: [vars(scaler).update(members) for scaler, members in run.scalers.items()])
            stack.enter_context(register_optimizer_step_pre_hook(refuse_step))
            if isinstance(mode, Observer) and "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(run.following())
            if self.hooks:
                stack.enter_context(self.hooks.without(self.stops.on_trial))
            stack.enter_context(mode or contextlib.nullcontext())
            yield run

    def gradient(self, mode: Any) -> Ran:
        with self.run(mode) as run:
            returned = self.step()
            loss = None if self.loss else number_of(returned, "step")
            gradients = [part.gradients() for part in self.parts]
        if isinstance(mode, Scout):
            self.learn(mode, run, returned)
        return Ran(loss, run.roots, gradients, [run.divisor_of(part.parameter) for part in self.parts])

    def learn(self, scout: Scout, run: LiveRun, returned: Any) -> None:
        if updated := sorted(self.changed() - self.rewritten):
            raise Misuse(f"the step changes {updated[0]} after its backward pass; it must end before the update")
        written = [p.name for p in self.parts if p.name in self.rewritten and p.values.data_ptr() not in scout.renormed]
        if written:
            self.excuse = f"the step writes to {written[0]} before its backward pass, so its loss cannot be followed"
        if scout.draws_anew:
            self.hint = (
                "the backward pass draws other random numbers than the forward pass did, as a checkpoint does that "
                "keeps no random state"
            )
        if not run.roots and not any(part.parameter.grad is not None for part in self.parts):
            self.hint = "the step never calls backward()"
        self.live_clips, self.draws, self.is_scaled = run.early_clips, scout.draws, run.scale != 1
        self.returns_a_number = not isinstance(returned, torch.Tensor)
        self.notes += run.notes()

    def objective(self, mode: Any, is_moved: bool, has_no_gradient: bool = False) -> float:
        with self.run(mode, self.skips_backward) as run:
            with self.stops.holding() if is_moved else self.stops.recording():
                returned = (self.loss or self.step)()
            loss = number_of(returned, "loss" if self.loss else "step")
        self.last_roots = run.roots
        if isinstance(mode, Scout) and self.loss:
            self.returns_a_number = not isinstance(returned, torch.Tensor)
            if mode.draws != self.draws and (mode.draws or self.draws):
                self.excuse = (
                    "`step` and `loss` draw different random numbers, so they are not one function; turn dropout off "
                    "for this check, and check the step with dropout on and no `loss`"
                )
        return loss

    def sort_out_cuts(self, gather: Callable[[Any], list[Any]], run: Callable[[], float], loss: float) -> None:
        """A line such as `total += loss.item()` is a cut too. To hold it changes nothing that backward() gets."""
        if not self.stops.is_active:
            return
        if all(complaints := gather(self.stops.complaint)):
            raise Mishap("misuse", complaints[0], [])
        lines = sorted({line for theirs in gather(list(self.stops.of_numbers)) for line in theirs} - self.sorted_lines)
        self.sorted_lines.update(lines)
        free: list[list[float]] = []

        def is_report() -> bool:
            moved = run()
            if not free:
                free.append(self.last_roots)
                return False
            return all(gather(self.last_roots == free[0] if free[0] else moved == loss))

        self.stops.sort_out_reports(["no line", *lines] if lines else [], is_report)

    def start_search(self) -> None:
        self.stops.is_active = True
        self.hooks = Hooks([part.parameter for part in self.parts], self.journal.modules)

    def suspected_cuts(self) -> Suspects:
        return self.stops.suspects()

    def suspected_hooks(self) -> Suspects:
        return self.hooks.suspects if self.hooks else {}

    def put_on_trial(self, lines: set[str]) -> None:
        self.stops.on_trial = lines

    def last_notes(self) -> list[str]:
        return [*self.notes, *self.stops.notes()]

    def can_go_faster(self) -> bool:
        """DDP and FSDP count on the backward pass, so only a step in one process goes without."""
        self.skips_backward = not self.loss and not (
            torch.distributed.is_available() and torch.distributed.is_initialized()
        )
        return self.skips_backward

    def go_slower(self) -> None:
        self.skips_backward = False
