"""The stretch of a watched program that leads to the step to check."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gradcheck_adapter.framework import Native

from ..places.cuts import TorchCuts
from ..watch import unseen
from .conventions import Conventions
from .live import parameters_held_by
from .operands import components_of, on_resize, wrapping
from .parts import local, whole
from .tape import Tape


class Pass(NamedTuple):
    """One call of backward()."""

    follows: set[int]  # The ids of the optimizers and scalers that have stepped since the one before.
    finds_empty: set[int]  # Those of the optimizers that held no gradient.


def holds_a_gradient(optimizer: Any) -> bool:
    gradients = (parameter.grad for parameter in parameters_held_by(optimizer))
    return any(gradient is not None and components_of(local(gradient))[-1].any() for gradient in gradients)


class Window(Conventions):
    def __init__(self, optimizers: Any, opener: Any) -> None:
        """`opener` is the optimizer whose step has just ended, or None before any has."""
        super().__init__()
        self.optimizers, self.tape = optimizers, Tape()
        self.cuts = TorchCuts(self.tape.on_cut)
        self.passes: list[Pass] = []
        self.stepped = {id(opener)} if opener else set()
        self.is_from_the_start = opener is None
        self.stack = contextlib.ExitStack()

    def open(self) -> None:
        def leave(plain: Any, tensor: Native, *args: Any, **kwargs: Any) -> Any:
            with unseen():
                self.tape.note_exit(tensor)
            return plain(tensor, *args, **kwargs)

        def update(plain: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
            """The scaler may have skipped a step, whose gradients are then thrown away."""
            self.stepped.add(id(scaler))
            self.unscaled.clear()
            # The new scale is a constant: in float64 nothing would overflow, and it would come out otherwise.
            was_paused, self.tape.is_paused = self.tape.is_paused, True
            try:
                return plain(scaler, *args, **kwargs)
            finally:
                self.tape.is_paused = was_paused

        for context in (
            self.following(),
            on_resize(self.tape.forget),
            *(wrapping(torch.Tensor, name, leave) for name in ("numpy", "tolist")),
            wrapping(torch.amp.GradScaler, "update", update),
            self.cuts.observing(),
            self.tape,
        ):
            self.stack.enter_context(context)

    def close(self, trouble: str = "") -> None:
        self.stack.close()
        if trouble:
            self.tape.give_up(trouble)

    def backward(self, run: Callable[[], None], roots: list[tuple[Native, Native | None]]) -> None:
        try:
            with unseen():
                empty = {id(optimizer) for optimizer in self.optimizers if not holds_a_gradient(optimizer)}
            with torch._C.DisableTorchFunction(), torch.no_grad():
                for root, weights in roots:
                    given = None if weights is None else whole(weights)
                    self.tape.add_root(whole(root), given, 1 / self.scale, len(self.passes))
            self.passes.append(Pass(self.stepped, empty))
            self.stepped = set()
        except Exception as error:
            self.tape.give_up(f"its backward pass could not be recorded: {error}")
        run()

    def clip(self, run: Callable[[], Any], parameters: list[Native], number: int) -> Any:
        self.tape.clip = number
        try:
            return run()
        finally:
            self.tape.clip = None

    def first_pass_of(self, optimizer: Any) -> int | None:
        """Where its objective starts: after its last step, or after a loss that another optimizer has used and that
        was cleared from this one, as in a GAN. None if that is before the window."""
        if id(optimizer) in self.stepped:
            return len(self.passes)
        first = 0 if self.is_from_the_start else None
        for number, made in enumerate(self.passes):
            if id(optimizer) in made.follows or (made.follows and id(optimizer) in made.finds_empty):
                first = number
        return first
