"""Hooks that change a gradient."""

from __future__ import annotations

from typing import Any

import torch

from gradcheck_adapter.places.sites import Frame

from .calls import TORCH, leaves_of


def definition_of(hook: Any) -> Frame | None:
    """Of the user's function behind what torch has registered for it. None if there may be several."""
    for cell in getattr(hook, "__closure__", None) or ():
        if isinstance(owner := cell.cell_contents, torch.utils.hooks.BackwardHook):
            is_before = "setup_output_hook" in hook.__qualname__
            hooks = owner.user_pre_hooks if is_before and owner.user_pre_hooks else owner.user_hooks
            return definition_of(hooks[0]) if len(hooks) == 1 else None
    definition = Frame.defining(getattr(hook, "hook", hook))
    return None if definition is None or definition.file.startswith(TORCH) else definition


def differ(before: Any, after: Any) -> bool:
    return any(
        (a is None) != (b is None) or (a is not None and not torch.equal(a.to_dense(), b.to_dense()))
        for a, b in zip(leaves_of(before), leaves_of(after))
    )
