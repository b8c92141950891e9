"""Tensors on the wire."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..framework import ALL_DTYPES, COMPLEX_DTYPES, NARROW_INTEGERS
from .channel import Json, Payload

Array = NDArray[Any]
WIRE_NAMES = {np.dtype(name): name for name in (*ALL_DTYPES, *NARROW_INTEGERS, *COMPLEX_DTYPES) if name != "bfloat16"}
STORED_AS = {"bfloat16": np.dtype("uint16"), **{name: dtype for dtype, name in WIRE_NAMES.items()}}
WORTH_SHARING = 4096  # Bytes.


class Value(NamedTuple):
    """NumPy has no bfloat16, so such values are held as float32 beside their true dtype."""

    array: Array
    dtype: str


@functools.lru_cache(1024)
def read_form(text: str) -> tuple[str, np.dtype[Any], tuple[int, ...]]:
    dtype, *sizes = text.split()
    return dtype, STORED_AS[dtype], tuple(map(int, sizes))


@functools.lru_cache(1024)
def write_form(dtype: str, shape: tuple[int, ...]) -> str:
    return " ".join([dtype, *map(str, shape)])


def decode(description: str, payload: Payload) -> Value:
    """A view, which lasts until the next frame."""
    is_shared = "#" in description
    form, offset = description.split("#" if is_shared else "@")
    dtype, stored, shape = read_form(form)
    array: Array = np.ndarray(shape, stored, payload.shared if is_shared else payload, int(offset))
    if dtype == "bfloat16":
        array = (array.astype(np.uint32).reshape(-1) << 16).view(np.float32).reshape(array.shape)
    return Value(array, dtype)


def same_bits(a: Array, b: Array) -> bool:
    """But for those of a NaN, which a framework may change as it takes the values over."""
    if a.nbytes < WORTH_SHARING or a.dtype != b.dtype or a.itemsize > 8:
        are_same = a.tobytes() == b.tobytes()
    else:
        are_same = np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))
    return are_same or (a.dtype.kind == "f" and bool(np.isnan(a).any()) and np.array_equal(a, b, equal_nan=True))


def scaled(value: Value, factor: float) -> Value:
    return value if factor == 1 else Value(np.asarray(value.array * factor, value.array.dtype), value.dtype)


def decode_all(descriptions: list[str | None], payload: Payload) -> list[Value | None]:
    return [None if item is None else decode(item, payload) for item in descriptions]


def edited(values: dict[str, Value], edits: list[Json], payload: Payload) -> dict[str, Value]:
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


def encode(array: Array, is_bfloat16: bool, payload: Payload) -> str:
    shape, name = array.shape, WIRE_NAMES.get(array.dtype)
    if is_bfloat16:
        name = "bfloat16"
        array = (np.ascontiguousarray(array, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    elif name is None:
        if array.dtype.kind not in "iuf":
            raise TypeError(f"the result has dtype {array.dtype}; only numbers and bools can be checked")
        name = "float64" if array.dtype.kind == "f" else "int64"
        array = array.astype(name)
    size, offset = array.nbytes, payload.shared_used
    if WORTH_SHARING <= size <= len(payload.shared) - offset:
        np.ndarray(array.shape, array.dtype, payload.shared, offset)[...] = array
        payload.shared_used += size + -size % 8
        return f"{write_form(name, shape)}#{offset}"
    offset = len(payload)
    payload += array.tobytes()
    if size % 8:
        payload += bytes(-size % 8)
    return f"{write_form(name, shape)}@{offset}"
