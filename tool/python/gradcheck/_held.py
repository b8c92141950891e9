"""A spec's tensors while they are still arrays. They reach the engine as memory, and become text only to be saved."""

from __future__ import annotations

import itertools
import os
from typing import Any

import numpy as np
from gradcheck_adapter.run.passes import as_parts
from gradcheck_adapter.wire.channel import Json, Payload
from gradcheck_adapter.wire.tensors import Array, encode

MOST_INLINE = 20_000  # Elements. A larger tensor is saved in a .npy file.


class Held:
    def __init__(self, array: Array) -> None:
        self.array = array

    def put_in(self, payload: Payload) -> str:
        return encode(self.array, False, payload)


def tensor_spec(array: Array, dtype: str) -> Json:
    return {"file": Held(array), "dtype": dtype}


def written_out(spec: Json, stem: str) -> Json:
    """`stem` is a path without its extension, which names the files of large tensors."""
    numbers = itertools.count()

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if not isinstance(value, dict):
            return value
        rest = {key: plain(member) for key, member in value.items() if not isinstance(member, Held)}
        if len(rest) == len(value):
            return rest
        array, path = value["file"].array, f"{stem}.{next(numbers)}.npy"
        if array.size <= MOST_INLINE:
            return {"shape": list(array.shape), **rest, "data": as_parts(array).ravel().tolist()}
        np.save(path, array)
        return {"file": os.path.basename(path), **rest}

    written: Json = plain(spec)
    return written
