"""Runs Triton kernels where there is no GPU, in Triton's interpreter, which is mended to compute as a GPU does.

Repro scripts contain the source of `PARTS`, so each imports what it needs.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from gradcheck_adapter.framework import Function
from gradcheck_adapter.imports import after_import

from .bounds import guard_memory
from .floats import mend_half_types, supply_libdevice


def mend_launches(replace: Function) -> None:
    import numpy as np
    import triton.language as tl
    from triton.runtime import autotuner, interpreter

    patch_tensor, convert = interpreter._patch_lang_tensor, interpreter._implicit_cvt

    def with_scalar_index(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        # NumPy 2.5 no longer takes an array of one element for a number.
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def with_float_arguments(argument: Any) -> Any:
        if not isinstance(argument, (float, bool)):
            return convert(argument)
        numpy_type, dtype = (np.float32, tl.float32) if isinstance(argument, float) else (np.bool_, tl.int1)
        return tl.tensor(interpreter.TensorHandle(np.array([argument], numpy_type), dtype), dtype)

    replace(interpreter, "_patch_lang_tensor", with_scalar_index)
    replace(interpreter, "_implicit_cvt", with_float_arguments)
    # There is no device to time on, so all configurations tie, and the first is taken.
    replace(autotuner.Autotuner, "_bench", lambda *args, **kwargs: [0.0, 0.0, 0.0])


def mend_triton(replace: Function, aborts: bool) -> None:
    """`replace` sets an attribute. With `aborts`, an access out of range ends the process, and otherwise it raises."""
    mend_launches(replace)
    guard_memory(replace, aborts)
    mend_half_types(replace)
    supply_libdevice(replace)


PARTS = (mend_launches, guard_memory, mend_half_types, supply_libdevice, mend_triton)


def is_in_use() -> bool:
    return "triton.runtime.interpreter" in sys.modules and bool(sys.modules["triton"].knobs.runtime.interpret)


def use_in_worker(has_gpu: bool) -> None:
    if not has_gpu:
        os.environ.setdefault("TRITON_INTERPRET", "1")
    after_import("triton", lambda: mend_triton(setattr, aborts=True) if is_in_use() else None)


def use_until_closed(stack: contextlib.ExitStack) -> None:
    """For the caller's own process, which must survive, and get Triton back as it was."""

    def replace(owner: Any, name: str, value: Any) -> None:
        if hasattr(owner, name):
            stack.callback(setattr, owner, name, getattr(owner, name))
        else:
            stack.callback(delattr, owner, name)
        setattr(owner, name, value)

    if is_in_use():
        mend_triton(replace, aborts=False)


def script_lines(use: Function) -> tuple[list[str], list[str]]:
    if not is_in_use():
        return [], []
    mend = [use(part) for part in PARTS][-1]
    return ["import os\nos.environ['TRITON_INTERPRET'] = '1'"], [f"{mend}(setattr, aborts=True)"]
