"""Sparse and ragged tensors, which are made of dense inputs and come back as their values."""

import calls
import tensorflow as tf


def _sparse(x: tf.Tensor, mask: tf.Tensor) -> tf.SparseTensor:
    return tf.SparseTensor(tf.where(mask), tf.boolean_mask(x, mask), x.shape)


def _ragged(x: tf.Tensor, splits: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(x, splits)


GRADCHECK_OPS = {
    **calls.plain("tf.sparse", "segment_sum segment_mean segment_sqrt_n"),
    "tf.sparse.to_dense": lambda x, mask, **options: tf.sparse.to_dense(_sparse(x, mask), **options),
    "tf.sparse.from_dense": lambda x: tf.sparse.from_dense(x).values,
    "tf.sparse.add": lambda x, mask, y, y_mask: tf.sparse.add(_sparse(x, mask), _sparse(y, y_mask)).values,
    "tf.sparse.maximum": lambda x, mask, y, y_mask: tf.sparse.maximum(_sparse(x, mask), _sparse(y, y_mask)).values,
    "tf.sparse.concat": lambda x, mask, y, y_mask: tf.sparse.concat(1, [_sparse(x, mask), _sparse(y, y_mask)]).values,
    "tf.sparse.sparse_dense_matmul": lambda x, mask, y, **options: tf.sparse.sparse_dense_matmul(
        _sparse(x, mask), y, **options
    ),
    "tf.sparse.reduce_sum": lambda x, mask, **options: tf.sparse.reduce_sum(_sparse(x, mask), **options),
    "tf.sparse.reduce_max": lambda x, mask, **options: tf.sparse.reduce_max(_sparse(x, mask), **options),
    "tf.sparse.softmax": lambda x, mask: tf.sparse.softmax(_sparse(x, mask)).values,
    "tf.sparse.transpose": lambda x, mask: tf.sparse.transpose(_sparse(x, mask)).values,
    "tf.sparse.slice": lambda x, mask, start, size: tf.sparse.slice(_sparse(x, mask), start, size).values,
    "tf.sparse.fill_empty_rows": lambda x, mask, y: tf.sparse.fill_empty_rows(_sparse(x, mask), y)[0].values,
    "tf.SparseTensor.__mul__": lambda x, mask, y: (_sparse(x, mask) * y).values,
    "tf.SparseTensor.__truediv__": lambda x, mask, y: (_sparse(x, mask) / y).values,
    "tf.nn.embedding_lookup_sparse": lambda x, ids, weights, mask, **options: tf.nn.embedding_lookup_sparse(
        x, _sparse(ids, mask), _sparse(weights, mask), **options
    ),
    "tf.RaggedTensor.to_tensor": lambda x, splits, **options: _ragged(x, splits).to_tensor(**options),
    "tf.RaggedTensor.from_tensor": lambda x, lengths: tf.RaggedTensor.from_tensor(x, lengths).flat_values,
    "tf.RaggedTensor.to_sparse": lambda x, splits: _ragged(x, splits).to_sparse().values,
    "tf.RaggedTensor.__getitem__": lambda x, splits, start, step: _ragged(x, splits)[::step, start::step].flat_values,
    "tf.ragged.boolean_mask": lambda x, mask: tf.ragged.boolean_mask(x, mask).flat_values,
}
