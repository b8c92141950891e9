"""What torch does to gradients on purpose, clipping and loss scaling, and the calls of backward() between them."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.utils import clip_grad

from gradcheck_adapter.framework import Native

from ..watch import unseen
from .operands import tensors_in, wrapping

CLIPS = ("clip_grad_norm_", "clip_grad_value_", "_clip_grads_with_norm_")


@contextlib.contextmanager
def wrapping_inside(decorated: Any, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Programs import the clipping functions by name, so it is the function inside their decorator that is replaced."""
    plain = getattr(decorated, "__wrapped__", None)
    cells = [cell for cell in getattr(decorated, "__closure__", None) or () if cell.cell_contents is plain]
    try:
        for cell in cells:
            cell.cell_contents = functools.partial(wrapper, plain)
        yield
    finally:
        for cell in cells:
            cell.cell_contents = plain


def stamp_of(parameter: Native) -> Any:
    return parameter.grad is not None and (id(parameter.grad), parameter.grad._version)


class Conventions:
    """Follows one run of a step. A subclass says what becomes of its backward passes and its clips."""

    def __init__(self) -> None:
        self.scale = 1.0
        self.unscaled: set[int] = set()  # The ids of parameters.
        self.scalers: dict[Any, dict[str, Any]] = {}  # With their members as they were.
        self.clipped: list[list[Native]] = []
        self.early_clips: set[int] = set()  # Later gradients were added to what these clipped, so they count.
        self.depth = 0

    def backward(self, run: Callable[[], None], roots: list[tuple[Native, Native | None]]) -> None:
        """`roots` are the tensors that it starts from, each with its weights."""
        raise NotImplementedError

    def clip(self, run: Callable[[], Any], parameters: list[Native], number: int) -> Any:
        raise NotImplementedError

    def divisor_of(self, parameter: Native) -> float:
        return 1.0 if id(parameter) in self.unscaled else self.scale

    def notes(self) -> list[str]:
        notes = []
        if len(self.clipped) > len(self.early_clips):
            notes.append("the gradient is judged as it was before clipping")
        if self.early_clips:
            notes.append("gradients are clipped between micro-batches, and that is judged as part of the gradient")
        if self.scale != 1:
            notes.append(f"the gradient is judged without the GradScaler's scale of {self.scale:g}")
        return notes

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(wrapping(torch.autograd, "backward", self.on_backward))
            stack.enter_context(wrapping(torch.amp.GradScaler, "scale", self.on_scale))
            stack.enter_context(wrapping(torch.amp.GradScaler, "unscale_", self.on_unscale))
            for name in CLIPS:
                stack.enter_context(wrapping_inside(getattr(clip_grad, name, None), self.on_clip))
            yield

    def outermost(self, run: Callable[[], Any], outer: Callable[[], Any]) -> Any:
        """A reentrant checkpoint calls backward() again, and one clipping function another."""
        self.depth += 1
        try:
            return run() if self.depth > 1 else outer()
        finally:
            self.depth -= 1

    def on_backward(self, plain: Any, tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> None:
        run = functools.partial(plain, tensors, grad_tensors, *args, **kwargs)

        def outer() -> None:
            starts = tensors_in(tensors)
            weights = grad_tensors if isinstance(grad_tensors, (list, tuple)) else [grad_tensors] * len(starts)
            before = [list(map(stamp_of, parameters)) for parameters in self.clipped]
            self.backward(run, list(zip(starts, weights)))
            for number, stamps in enumerate(before):
                if any(old and old != stamp_of(now) for old, now in zip(stamps, self.clipped[number])):
                    self.early_clips.add(number)

        self.outermost(run, outer)

    def on_clip(self, plain: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        run = functools.partial(plain, parameters, *args, **kwargs)

        def outer() -> Any:
            self.clipped.append(parameters)
            return self.clip(run, parameters, len(self.clipped) - 1)

        return self.outermost(run, outer)

    def keep(self, scaler: Any) -> None:
        if scaler not in self.scalers:
            states = copy.copy(scaler._per_optimizer_states)
            states.update({key: dict(state) for key, state in states.items()})
            self.scalers[scaler] = {**vars(scaler), "_per_optimizer_states": states}

    def on_scale(self, plain: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if scaler.is_enabled():
            self.keep(scaler)
            with unseen():
                self.scale = float(scaler.get_scale())
        return plain(scaler, *args, **kwargs)

    def on_unscale(self, plain: Any, scaler: Any, optimizer: Any) -> Any:
        if scaler.is_enabled():
            self.keep(scaler)
            self.unscaled.update(id(parameter) for group in optimizer.param_groups for parameter in group["params"])
        return plain(scaler, optimizer)
