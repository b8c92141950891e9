"""NumPy: the user writes both the forward and the backward pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcheck_adapter.errors import CannotStart
from gradcheck_adapter.framework import ALL_DTYPES, Framework, Function, Native

from .sparse import SciPyPattern


def tensor(data: Any, dtype: str) -> Native:
    return np.array(data, dtype, order="C")


def to_numpy(t: Native) -> Any:
    return np.asarray(t)


def view(t: Native, layout: str) -> Native:
    if layout == "transposed":
        return np.asfortranarray(t)
    if layout == "strided":
        return np.stack([t, np.ones_like(t)], -1)[..., 0]
    for axis in range(t.ndim):
        first = t[(slice(None),) * axis + (slice(1),)]
        if (t == first).all():
            t = np.broadcast_to(first, t.shape)
    return t


def as_made(originals: dict[str, Native]) -> Function | None:
    unusual = {
        name: x
        for name, x in originals.items()
        if isinstance(x, np.ndarray) and x.size > 0 and (type(x) is not np.ndarray or not x.flags.c_contiguous)
    }

    def like(values: Native, original: Native) -> Native:
        steps = [stride // original.itemsize for stride in original.strides]
        reaches = [step * (size - 1) for step, size in zip(steps, original.shape)]
        memory = np.zeros(sum(map(abs, reaches)) + 1, values.dtype)
        first = memory[-sum(reach for reach in reaches if reach < 0) :]
        laid = np.lib.stride_tricks.as_strided(first, original.shape, [step * values.itemsize for step in steps])
        laid[...] = values
        # Elements that share memory can do so only while their values agree.
        dressed = (laid if np.array_equal(laid, values, equal_nan=True) else values).view(type(original))
        if type(original) is not np.ndarray:
            dressed.__array_finalize__(original)
        return dressed

    def dress(inputs: dict[str, Native], relaid: Any) -> dict[str, Native]:
        names = [name for name in unusual if name in inputs and name not in relaid]
        return {name: like(inputs[name], unusual[name]) for name in names if inputs[name].shape == unusual[name].shape}

    return dress if unusual else None


def create(device: str) -> Framework:
    if device != "cpu":
        raise CannotStart("NumPy has no GPU; leave --device out")
    return describe(device)


def describe(device: str) -> Framework:
    return Framework(
        name="numpy",
        version=np.__version__,
        preamble="import numpy as np",
        rows={},
        tensor=tensor,
        to_numpy=to_numpy,
        pattern=SciPyPattern,
        vjp=None,
        view=view,
        as_made=as_made,
        dtypes=tuple(dtype for dtype in ALL_DTYPES if dtype != "bfloat16"),
        has_mutable_tensors=True,
        traits={"sees_wrt": False},
    )
