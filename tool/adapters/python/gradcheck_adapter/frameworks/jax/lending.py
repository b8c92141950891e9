"""Lends JAX to a check in the user's own process. `stack` gives it back as it was."""

from __future__ import annotations

import contextlib
import dataclasses

import jax
import jax.experimental

from gradcheck_adapter.framework import Framework

enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64


def use_full_float32(stack: contextlib.ExitStack) -> None:
    stack.enter_context(jax.default_matmul_precision("highest"))


def lend(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    use_full_float32(stack)
    width = stack.enter_context(contextlib.ExitStack())

    def setting(is_wide: bool) -> str:
        width.close()
        width.enter_context(enable_x64(is_wide))  # For this thread alone.
        return ""

    return dataclasses.replace(framework, setting=setting)
