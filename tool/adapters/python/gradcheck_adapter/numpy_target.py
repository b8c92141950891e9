"""NumPy: the user writes both the forward and the backward pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from .errors import CannotStart
from .framework import ALL_DTYPES, Framework, Native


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
        vjp=None,
        view=view,
        dtypes=tuple(dtype for dtype in ALL_DTYPES if dtype != "bfloat16"),
        has_mutable_tensors=True,
        traits={"sees_wrt": False},
    )
