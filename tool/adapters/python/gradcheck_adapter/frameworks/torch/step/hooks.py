"""The user's hooks on gradients, which can be switched off to see whether one is at fault."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.sites import Frame, Site

from ..places.calls import TORCH
from .operands import wrapping
from .program import Suspects, caller_of, key_of

WHAT = "a hook changes the gradient"


def idle(*_: Any) -> None:
    pass


class Hooks:
    def __init__(self, parameters: list[Native], modules: list[Any]) -> None:
        self.suspects: Suspects = {}
        self.members: list[tuple[str, Any, int]] = []
        tables = [
            getattr(p, name, None) for p in parameters for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
        ]
        tables += [getattr(m, name, None) for m in modules for name in ("_backward_hooks", "_backward_pre_hooks")]
        for table in tables:
            for number, hook in table.items() if isinstance(table, dict) else ():
                definition = Frame.defining(hook)
                if definition and not definition.file.startswith(TORCH):
                    self.members.append((self.note(Site((definition,))), table, number))

    def note(self, site: Site) -> str:
        self.suspects.setdefault(key_of(site), site.places(WHAT))
        return key_of(site)

    @contextlib.contextmanager
    def without(self, lines: set[str]) -> Iterator[None]:
        def register(plain: Any, tensor: Native, hook: Any) -> Any:
            site = caller_of()
            return plain(tensor, idle if site and self.note(site) in lines else hook)

        with contextlib.ExitStack() as stack:
            for line, table, number in self.members:
                if line in lines and number in table:
                    stack.callback(table.__setitem__, number, table[number])
                    table[number] = idle
            stack.enter_context(wrapping(torch.Tensor, "register_hook", register))
            yield
