"""`watch --step`: records one optimizer step of a program, and checks the record before the update is made."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..watch import unseen

COMPILED = "compiled code cannot be recorded; set TORCH_COMPILE_DISABLE=1, or use check_step"


def has_compiled() -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    return bool(counters and counters["frames"]["total"])


class StepWatcher:
    """The steps of all optimizers count together. The rest of this folder is imported only once there is one."""

    def __init__(self, number: int, report: Callable[[Any], None], is_checking: Callable[[], bool]) -> None:
        """`report` gets a function from the engine and the options to the case."""
        self.number, self.report, self.is_checking = number, report, is_checking
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.stepping: list[Any] = []  # One optimizer may step another.
        self.count = 0
        self.window: Any = None
        self.is_done = False
        self.uses_compile = False
        self.first_values: dict[int, Any] = {}  # By the id of a parameter.

    def install(self) -> None:
        plain = torch.optim.Optimizer.__init__

        @functools.wraps(plain)
        def construct(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            plain(optimizer, *args, **kwargs)
            self.optimizers.add(optimizer)
            self.open_if_due(None)

        torch.optim.Optimizer.__init__ = construct
        register_optimizer_step_pre_hook(self.before_step)
        register_optimizer_step_post_hook(self.after_step)
        atexit.register(self.abandon)
        os.register_at_fork(after_in_child=self.stop_recording)  # As in a loader's workers.

    def note_compile(self) -> None:
        self.uses_compile = True
        if self.window:
            self.window.close(COMPILED)

    def abandon(self) -> None:
        if self.window:
            self.window.close()

    def stop_recording(self) -> None:
        if self.window:
            self.window.tape.give_up("the process was forked")

    def open_if_due(self, opener: Any) -> None:
        """Optimizers may take turns, so the window opens as many steps early as there are of them."""
        if self.window or self.is_done or self.is_checking() or self.count + len(self.optimizers) < self.number:
            return
        if opener is None and self.count:
            return
        from .operands import is_in_backward
        from .window import Window

        self.window = Window(self.optimizers, opener)
        if self.uses_compile and (opener is None or has_compiled()):
            self.window.close(COMPILED)
        elif is_in_backward():
            self.window.close("the optimizer steps inside the backward pass")
        else:
            self.window.open()

    def before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_done or self.is_checking():
            return None
        self.stepping.append(optimizer)
        if len(self.stepping) > 1:
            return None
        self.optimizers.add(optimizer)
        self.count += 1
        self.keep_first_values(optimizer)
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self.with_gradients(optimizer)
            return None

        def watched() -> Any:
            if self.window:
                self.window.tape.is_paused = False
            loss = closure()
            self.with_gradients(optimizer)
            return loss

        return (
            (args, {**kwargs, "closure": watched}) if "closure" in kwargs else ((args[0], watched, *args[2:]), kwargs)
        )

    def with_gradients(self, optimizer: Any) -> None:
        if self.count < self.number and self.window:
            self.window.tape.is_paused = True
        elif self.count == self.number and not self.is_done:
            from .recorded import Recorded

            window, self.window, self.is_done = self.window, None, True
            self.report(Recorded(window, optimizer, self.first_values).case_of)

    def after_step(self, optimizer: Any, *_: Any) -> None:
        if not self.stepping:
            return
        self.stepping.pop()
        if self.stepping:
            return
        if self.window:
            self.window.tape.is_paused = False
            self.window.stepped.add(id(optimizer))
        self.open_if_due(optimizer)

    def keep_first_values(self, optimizer: Any) -> None:
        """Replicas that differ later have drifted apart, if they were alike at first."""
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return
        from .live import parameters_held_by
        from .parts import Part
        from .replicas import fingerprint

        with unseen(), contextlib.suppress(Exception):  # The check will say what is wrong with a parameter.
            for parameter in parameters_held_by(optimizer):
                if id(parameter) not in self.first_values:
                    self.first_values[id(parameter)] = fingerprint(Part("", parameter))
