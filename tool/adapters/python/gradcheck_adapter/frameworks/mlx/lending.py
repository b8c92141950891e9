"""Lends MLX to a check in the user's own process. `stack` gives it back as it was."""

from __future__ import annotations

import contextlib

import mlx.core as mx

from gradcheck_adapter.framework import Framework


def use_full_float32(stack: contextlib.ExitStack) -> None:
    """Its only switch is MLX_ENABLE_TF32, which it reads once. A worker starts with that off."""


def lend(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    # Since 0.32 the state cannot be assigned. A seed's key is its two halves.
    high, low = mx.random.state[0].tolist()
    stack.callback(mx.random.seed, high << 32 | low)
    return framework
