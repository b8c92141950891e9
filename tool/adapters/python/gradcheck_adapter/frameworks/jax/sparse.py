"""The arrays of `jax.experimental.sparse`. Repro scripts contain the source of this class."""

from __future__ import annotations

import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradcheck_adapter.framework import Native
from gradcheck_adapter.run.patterns import Pattern
from gradcheck_adapter.wire.tensors import Array


class JaxPattern(Pattern):
    formats = ("coo", "csr")

    @staticmethod
    def is_sparse(value: Any) -> bool:
        module = sys.modules.get("jax.experimental.sparse")
        return module is not None and isinstance(value, module.JAXSparse)

    @staticmethod
    @jax.jit  # type: ignore[untyped-decorator]
    def entries(tensor: Native) -> tuple[Native, Native]:
        """A row of coordinates and a value for each entry of each batch. Padding is out of range."""
        batch = tensor.shape[: getattr(tensor, "n_batch", 0)]
        if hasattr(tensor, "indptr"):
            ends, numbers = tensor.indptr[..., 1:], jnp.arange(tensor.nse)
            search = jnp.vectorize(lambda row: jnp.searchsorted(row, numbers, "right"), signature="(n)->(k)")
            pair = jnp.broadcast_arrays(search(ends).astype(tensor.indices.dtype), tensor.indices)
            indices = jnp.stack(pair[::-1] if type(tensor).__name__ == "CSC" else pair, -1)
        else:
            indices = jnp.stack([tensor.row, tensor.col], -1) if hasattr(tensor, "row") else tensor.indices
        each, count = (*batch, tensor.nse), math.prod(batch) * tensor.nse
        indices = jnp.broadcast_to(indices, (*each, indices.shape[-1])).astype(
            jnp.promote_types(indices.dtype, "int32")
        )
        places = [axis[..., None] for axis in jnp.indices(each, indices.dtype)[:-1]]
        coordinates, inner = jnp.concatenate([*places, indices], -1), tensor.data.shape[len(each) :]
        values = jnp.broadcast_to(tensor.data, (*each, *inner))
        return coordinates.reshape(count, coordinates.shape[-1]), values.reshape(count, *inner)

    @classmethod
    def of(cls, tensor: Native) -> tuple[JaxPattern, Native]:
        if any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(tensor)):
            return cls("coo", tensor.shape, np.zeros((0, 0), int)), tensor.data
        batch_dims = getattr(tensor, "n_batch", 0)
        is_tidy = getattr(tensor, "indices_sorted", False) and getattr(tensor, "unique_indices", False)
        format = "csr" if hasattr(tensor, "indptr") else "coo"
        pattern = cls(format, tensor.shape, cls.entries(tensor)[0], (), batch_dims, is_tidy)
        pattern.original = tensor
        return pattern, jnp.asarray(tensor.data).reshape(pattern.value_shape if pattern.has_own_values() else -1)

    def has_own_values(self) -> bool:
        """Batches may share them."""
        return self.original is None or bool(self.original.data.size == math.prod(self.value_shape))

    def fits_a_spec(self) -> bool:
        return self.has_own_values() and super().fits_a_spec()

    def holding(self, values: Native) -> Native:
        from jax.experimental import sparse

        if self.original is not None:
            (data, *indices), form = jax.tree.flatten(self.original)
            return form.unflatten([values.reshape(data.shape), *indices])
        flags = {"shape": self.shape, "indices_sorted": self.coalesced, "unique_indices": self.coalesced}
        if self.format == "csr":
            order, starts, columns = self.compressed()
            data = (values if order is None else values[order]).reshape(columns.shape + self.value_shape[1:])
            return sparse.BCSR((data, jnp.asarray(columns), jnp.asarray(starts)), **flags)
        order, each = self.batched()
        indices, values = (self.indices, values) if order is None else (self.indices[order], values[order])
        indices = indices[:, self.batch_dims :].reshape(*each, self.width - self.batch_dims)
        return sparse.BCOO((values.reshape(each + self.value_shape[1:]), jnp.asarray(indices)), **flags)

    @staticmethod
    @jax.jit  # type: ignore[untyped-decorator]
    def added_up(result: Native) -> tuple[Native, Native]:
        """Compiled in one piece, which is far quicker than op by op."""
        coordinates, values = JaxPattern.entries(result)
        sizes = jnp.asarray(result.shape[: coordinates.shape[1]], coordinates.dtype)
        places, shape = JaxPattern.places_in_array(coordinates + sizes * (coordinates < 0), result.shape, jnp.arange)
        places = jnp.where((coordinates < sizes).all(1, keepdims=True), places, math.prod(shape)).reshape(-1)
        array = jnp.zeros(math.prod(shape), values.dtype).at[places].add(values.reshape(-1), mode="drop")
        return array.reshape(shape), jnp.zeros(array.shape, bool).at[places].set(True, mode="drop").reshape(shape)

    @classmethod
    def as_array(cls, result: Native) -> tuple[Native, Any]:
        if not jnp.issubdtype(result.dtype, jnp.inexact):
            return result.data, None
        array, stored = cls.added_up(result)
        return array, lambda: np.asarray(stored)

    @staticmethod
    def within(array: Native, stored: Array) -> Native:
        return jnp.where(stored, array, 0)

    @classmethod
    def binned(cls, dense: Native) -> Native:
        return jnp.pad(dense.reshape(-1), (0, -dense.size % cls.BINS)).reshape(-1, cls.BINS).sum(0)
