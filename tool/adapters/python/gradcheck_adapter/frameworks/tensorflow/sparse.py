"""`tf.SparseTensor` and `tf.RaggedTensor`. Repro scripts contain the source of this class."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from gradcheck_adapter.framework import Native
from gradcheck_adapter.run.patterns import Pattern
from gradcheck_adapter.wire.tensors import Array


class TensorFlowPattern(Pattern):
    formats = ("coo", "ragged")

    @staticmethod
    def is_sparse(value: Any) -> bool:
        return isinstance(value, (tf.SparseTensor, tf.RaggedTensor))

    @classmethod
    def of(cls, tensor: Native) -> tuple[TensorFlowPattern, Native]:
        if isinstance(tensor, tf.SparseTensor):
            return cls("coo", tensor.dense_shape.numpy(), tensor.indices.numpy(), coalesced=True), tensor.values
        indices = np.arange(int(tensor.nrows()), dtype=tensor.row_splits.dtype.as_numpy_dtype)[:, None]
        for splits in map(np.asarray, tensor.nested_row_splits):
            places = np.arange(splits[-1], dtype=splits.dtype) - splits[:-1].repeat(np.diff(splits))
            indices = np.column_stack([indices.repeat(np.diff(splits), 0), places])
        pattern = cls("ragged", tensor.bounding_shape().numpy(), indices)
        pattern.original = tensor
        return pattern, tensor.flat_values

    def lack(self) -> str | None:
        is_hybrid = self.format == "coo" and self.width < len(self.shape)
        return "a tf.SparseTensor has no dense axes" if is_hybrid else None

    def row_splits(self) -> list[Array]:
        """An entry whose row is out of range lies in none."""
        if "splits" not in self.known:
            indices = self.indices[(self.indices[:, 0] >= 0) & (self.indices[:, 0] < self.shape[0])]
            rows, count, self.known["splits"] = indices[:, 0], self.shape[0], []
            for places in indices.T[1:]:
                splits = np.zeros(count + 1, indices.dtype)
                np.maximum.at(splits, rows + 1, places + 1)
                splits = splits.cumsum(dtype=indices.dtype)
                rows, count = splits[rows] + places, splits[-1]
                self.known["splits"].append(splits)
        return list(self.known["splits"])

    def fits_a_spec(self) -> bool:
        """Coordinates do not show the empty rows at the end of an inner list."""
        own = () if self.original is None else self.original.nested_row_splits
        return super().fits_a_spec() and (not own or all(map(np.array_equal, own, self.row_splits())))

    def holding(self, values: Native) -> Native:
        if self.original is not None:
            return self.original.with_flat_values(values)
        if self.format == "coo":
            return tf.SparseTensor(self.indices.astype(np.int64), values, self.shape)
        splits = [tf.constant(level) for level in self.row_splits()]
        return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)

    @classmethod
    def as_array(cls, result: Native) -> tuple[Native, Any]:
        if isinstance(result, tf.RaggedTensor):
            return result.flat_values, None
        if not (result.dtype.is_floating or result.dtype.is_complex):
            return result.values, None
        sizes = [int(size) for size in tf.get_static_value(result.dense_shape)]
        places, shape = cls.places_in_array(result.indices, sizes, lambda n: tf.range(n, dtype=tf.int64))

        def added(terms: Native) -> Native:
            return tf.reshape(tf.math.unsorted_segment_sum(terms, places[:, 0], math.prod(shape)), shape)

        return added(result.values), lambda: added(tf.ones_like(places[:, 0])).numpy() > 0

    @staticmethod
    def within(array: Native, stored: Array) -> Native:
        return tf.where(stored, array, tf.zeros((), array.dtype))

    @classmethod
    def binned(cls, dense: Native) -> Native:
        padded = tf.pad(tf.reshape(dense, [-1]), [[0, -math.prod(dense.shape) % cls.BINS]])
        return tf.reduce_sum(tf.reshape(padded, [-1, cls.BINS]), 0)
