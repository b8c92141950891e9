"""Tensors on the wire."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .channel import Json
from .framework import ALL_DTYPES, COMPLEX_DTYPES

Array = NDArray[Any]
WIRE_NAMES = {np.dtype(name): name for name in (*ALL_DTYPES, *COMPLEX_DTYPES) if name != "bfloat16"}


class Value(NamedTuple):
    """NumPy has no bfloat16, so such values are held as float32 beside their true dtype."""

    array: Array
    dtype: str


def decode(description: Json, payload: bytes) -> Value:
    dtype, shape = description["dtype"], description["shape"]
    stored = "uint16" if dtype == "bfloat16" else dtype
    array = np.frombuffer(payload, stored, math.prod(shape), description["offset"])
    if dtype == "bfloat16":
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return Value(array.reshape(shape), dtype)


def decode_all(descriptions: list[Json | None], payload: bytes) -> list[Value | None]:
    return [None if item is None else decode(item, payload) for item in descriptions]


def edited(values: dict[str, Value], edits: list[Json], payload: bytes) -> dict[str, Value]:
    values = dict(values)
    for edit in edits:
        new = decode(edit["values"], payload)
        if edit["indices"] is not None:
            array = values[edit["input"]].array.copy()
            # The indices count real and imaginary parts apart.
            array.reshape(-1).view(new.array.dtype)[decode(edit["indices"], payload).array] = new.array
            new = Value(array, values[edit["input"]].dtype)
        values[edit["input"]] = new
    return values


def encode(array: Array, is_bfloat16: bool, payload: bytearray) -> Json:
    shape = array.shape
    if is_bfloat16:
        name = "bfloat16"
        array = (np.ascontiguousarray(array, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    elif array.dtype in WIRE_NAMES:
        name = WIRE_NAMES[array.dtype]
    elif array.dtype.kind in "iuf":
        name = "float64" if array.dtype.kind == "f" else "int64"
        array = array.astype(name)
    else:
        raise TypeError(f"the result has dtype {array.dtype}; only numbers and bools can be checked")
    payload += bytes(-len(payload) % 8)
    description = {"dtype": name, "shape": shape, "offset": len(payload)}
    payload += array.tobytes()
    return description
