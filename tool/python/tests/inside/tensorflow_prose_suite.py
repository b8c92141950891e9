"""Each row of TensorFlow's table of refusals."""

import tensorflow as tf
from gradcheck_adapter.frameworks.tensorflow.prose import PHRASES
from refusals import assert_each_row_reads_its_call


def gradient_of(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def test_each_row():
    x = tf.eye(3)
    calls = [
        lambda: gradient_of(lambda x: tf.linalg.qr(x[:, :2], full_matrices=True)[0], x),
        lambda: gradient_of(lambda x: tf.linalg.lu(x)[0], x),
        lambda: tf.nn.max_pool(x[None, None], [2, 1, 1, 1], 1, "SAME"),
        lambda: tf.function(lambda x: x.numpy())(x),
        lambda: tf.function(lambda x: tf.numpy_function(abs, [x], x.dtype), jit_compile=True)(x),
    ]
    assert_each_row_reads_its_call(PHRASES, calls, lambda: x @ tf.ones((2, 2)))
