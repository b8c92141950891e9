"""Lends the caller's framework to a check, and gives it back as it was."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import random
import threading
import warnings
from collections.abc import Iterator

import numpy as np
from gradcheck_adapter.errors import lent
from gradcheck_adapter.framework import Framework
from gradcheck_adapter.frameworks.torch.triton import interpreter as triton_interpreter

NAMES = ("torch", "jax", "tensorflow", "mlx", "numpy")

# The random state belongs to the whole process, so one check runs at a time.
_lock = threading.RLock()


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)


def is_checking() -> bool:
    return lent.depth > 0


def _lend_torch(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    import torch

    stack.enter_context(torch.random.fork_rng([torch.device(device)] if device.startswith("cuda") else []))
    stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.enable_grad())
    triton_interpreter.use_until_closed(stack)
    return framework


def _lend_jax(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    import jax
    import jax.experimental

    enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
    stack.enter_context(jax.default_matmul_precision("highest"))
    width = stack.enter_context(contextlib.ExitStack())

    def setting(is_wide: bool) -> str:
        width.close()
        width.enter_context(enable_x64(is_wide))  # For this thread alone.
        return ""

    return dataclasses.replace(framework, setting=setting)


def _lend_tensorflow(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    from gradcheck_adapter.frameworks.tensorflow.draws import lend

    return lend(stack, framework)


def _lend_mlx(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    import mlx.core as mx

    stack.callback(mx.random.state.__setitem__, 0, mx.random.state[0])
    return framework


@contextlib.contextmanager
def borrowed(name: str, device: str = "cpu") -> Iterator[Framework]:
    if name not in NAMES:
        raise ValueError(f"framework: {name!r} is not one of {', '.join(NAMES)}")
    with _lock, contextlib.ExitStack() as stack:
        stack.callback(setattr, lent, "depth", lent.depth)
        lent.depth += 1
        stack.enter_context(warnings.catch_warnings())  # The function is called in ways that its caller never would.
        warnings.simplefilter("ignore")
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        described = importlib.import_module(f"gradcheck_adapter.frameworks.{name}.target").describe(device)
        framework = dataclasses.replace(described, preamble="", rows={})
        lend = {"torch": _lend_torch, "jax": _lend_jax, "tensorflow": _lend_tensorflow, "mlx": _lend_mlx}.get(name)
        yield lend(stack, framework, device) if lend else framework
