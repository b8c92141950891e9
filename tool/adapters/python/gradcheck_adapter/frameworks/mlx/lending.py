"""Lends MLX to a check in the user's own process. `stack` gives it back as it was."""

from __future__ import annotations

import contextlib

import mlx.core as mx

from gradcheck_adapter.framework import Framework


def lend(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    stack.callback(mx.random.state.__setitem__, 0, mx.random.state[0])
    return framework
