"""Sparse and ragged tensors in the Python package. test_package.py runs this in TensorFlow's environment."""

import gradcheck
import pytest
import tensorflow as tf

MATRIX = tf.SparseTensor([[0, 1], [0, 3], [2, 0], [3, 2]], tf.constant([0.5, -1.5, 2.0, 0.25], tf.float64), [4, 4])
TABLE = tf.reshape(tf.range(12, dtype=tf.float64) / 5 - 1, [4, 3])


@tf.custom_gradient
def skewed(x):
    return tf.identity(x), lambda dy: dy * 1.01


def kinds(result):
    return [finding.kind for finding in result.findings]


def test_a_sparse_tensor_is_an_argument_and_a_result():
    assert gradcheck.assert_grads(tf.sparse.sparse_dense_matmul, MATRIX, TABLE).wrt == ["sp_a", "b"]
    gradcheck.assert_grads(tf.sparse.transpose, MATRIX, reference=lambda a: tf.transpose(tf.sparse.to_dense(a)))
    gradcheck.assert_grads(tf.sparse.from_dense, tf.sparse.to_dense(MATRIX))
    assert kinds(gradcheck.check(lambda a: tf.sparse.map_values(skewed, a), MATRIX)) == ["wrong_gradient"]


def test_sparse_ids_are_constants():
    def lookup(table, ids, weights):
        return tf.nn.embedding_lookup_sparse(table, ids, weights, combiner="sum")

    ids = MATRIX.with_values(tf.constant([3, 0, 3, 1], tf.int64))
    assert gradcheck.assert_grads(lookup, TABLE, ids, MATRIX).wrt == ["table", "weights"]


@pytest.mark.parametrize(
    "rows",
    [[[0.5, 1.0], [], [-0.3, 0.2, 0.9]], [[[0.5], []], [], [[-0.3, 0.2], [0.9]]], [[[0.5, 1]], [[2, 3], [4, 5]]]],
)
def test_a_ragged_tensor_is_an_argument_and_a_result(rows):
    def squared(r):
        assert r.row_lengths(2 if r.ragged_rank > 1 else 1).shape[0] == len(rows)
        assert r.nested_row_splits[-1].shape == ragged.nested_row_splits[-1].shape
        return r * r

    ragged = tf.ragged.constant(rows, tf.float32)
    gradcheck.assert_grads(squared, ragged)
    assert kinds(gradcheck.check(lambda r: tf.ragged.map_flat_values(skewed, r), ragged)) == ["wrong_gradient"]


def test_fuzz_draws_ragged_rows():
    def squares(r):
        return r.with_values(r.values**2)

    inputs, dims = {"r": {"shape": "m n", "format": "ragged"}}, {"m": [1, 5], "n": [1, 4]}
    options = {"framework": "tensorflow", "dims": dims, "runs": 8}
    assert gradcheck.fuzz(squares, inputs, **options) == []
    found = gradcheck.fuzz(lambda r: skewed(r.values), inputs, **options)
    assert "ragged float64[1, 1] with 1 stored" in str(found[0])


def test_a_complex_gradient_may_come_as_rows():
    gradcheck.assert_grads(lambda x: tf.gather(x, [2, 0]), tf.constant([1 + 2j, 3j, 0.5 - 1j]))
