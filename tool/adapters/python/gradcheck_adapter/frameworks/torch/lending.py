"""Lends PyTorch to a check in the user's own process. `stack` gives it back as it was."""

from __future__ import annotations

import contextlib

import torch

from gradcheck_adapter.framework import Framework

from .triton import interpreter


def lend(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    stack.callback(torch.set_rng_state, torch.get_rng_state())
    if device.startswith("cuda"):
        stack.enter_context(torch.random.fork_rng([torch.device(device)]))
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.enable_grad())
    interpreter.use_until_closed(stack)
    return framework
