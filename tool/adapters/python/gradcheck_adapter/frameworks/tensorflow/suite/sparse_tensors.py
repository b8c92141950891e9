"""Sparse and ragged tensors."""

import functools
from typing import Any

import calls
import tensorflow as tf


def _with_parts(function: calls.Function, /, **given: Any) -> Any:
    """A spec may also give such a tensor by its parts: dense values with a `mask`, or rows with their `splits`."""
    for mask, names in (("mask", ("x",) if "ids" not in given else ("ids", "weights")), ("y_mask", ("y",))):
        if mask in given:
            kept = given.pop(mask)
            given.update(
                {n: tf.SparseTensor(tf.where(kept), tf.boolean_mask(given[n], kept), kept.shape) for n in names}
            )
    if "splits" in given:
        given["x"] = tf.RaggedTensor.from_row_splits(given["x"], given.pop("splits"))
    return function(**given)


def _lookup(function: calls.Function, x: tf.Tensor, ids: Any, weights: Any = None, **options: Any) -> tf.Tensor:
    if isinstance(weights, tf.Tensor):  # One for each column.
        weights = ids.with_values(tf.gather(weights, ids.indices[:, 1]))
    return function(x, ids, weights, **options)


def _retained(x: tf.SparseTensor, step: int) -> tf.SparseTensor:
    return tf.sparse.retain(x, tf.range(len(x.values)) % step == 0)


_TAKING_PARTS: dict[str, calls.Function] = {
    **calls.plain(
        "tf.sparse", "to_dense add maximum sparse_dense_matmul reduce_sum reduce_max softmax transpose slice"
    ),
    **calls.plain("tf.SparseTensor", "__mul__ __truediv__"),
    **calls.plain("tf.RaggedTensor", "to_tensor to_sparse"),
    "tf.sparse.concat": lambda x, y, axis=1: tf.sparse.concat(axis, [x, y]),
    "tf.sparse.fill_empty_rows": lambda x, y: tf.sparse.fill_empty_rows(x, y)[0],
    "tf.nn.embedding_lookup_sparse": functools.partial(_lookup, tf.nn.embedding_lookup_sparse),
    "tf.RaggedTensor.__getitem__": lambda x, start, step: x[::step, start::step],
}

GRADCHECK_OPS = {
    **{name: functools.partial(_with_parts, function) for name, function in _TAKING_PARTS.items()},
    **calls.plain(
        "tf.sparse",
        "segment_sum segment_mean segment_sqrt_n from_dense minimum expand_dims reorder reset_shape reshape",
    ),
    **calls.plain("tf.RaggedTensor", "from_tensor merge_dims"),
    **calls.listed("tf.ragged", "stack"),
    "tf.sparse.retain": _retained,
    "tf.sparse.split": lambda x, **options: tf.sparse.split(sp_input=x, **options),
    "tf.sparse.map_values": lambda x: tf.sparse.map_values(tf.sin, x),
    "tf.sparse.bincount": lambda x, **options: tf.sparse.bincount(x.with_values(x.indices[:, -1] // 2), x, **options),
    "tf.nn.safe_embedding_lookup_sparse": functools.partial(_lookup, tf.nn.safe_embedding_lookup_sparse),
    "tf.RaggedTensor.from_sparse": lambda x: tf.RaggedTensor.from_sparse(x.to_sparse()),
    "tf.ragged.boolean_mask": lambda x, mask: tf.ragged.boolean_mask(x, mask),
    "tf.ragged.map_flat_values": lambda x: tf.ragged.map_flat_values(tf.sin, x),
    "tf.ragged.stack_dynamic_partitions": lambda x, y: tf.ragged.stack_dynamic_partitions(x, y, 3),
}
