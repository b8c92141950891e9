"""The Python package on TensorFlow. test_package.py runs this in TensorFlow's environment."""

import gradcheck
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import random_ops
from training import assert_no_trace


@tf.custom_gradient
def skewed(x):
    return tf.identity(x), lambda dy: dy * 1.01


X = tf.constant([[0.3, -1.2, 0.8], [1.0, 0.5, -0.4], [0.1, 0.7, 2.0]])


def test_variables_are_checked_and_left_as_they_were():
    scale = tf.Variable([1.0, 2.0, 3.0], name="scale")
    result = gradcheck.check(lambda x: tf.sin(x) * skewed(scale * 1), X)
    assert result.wrt == ["x", "scale"]
    assert [finding.input for finding in result.findings] == ["scale"]
    assert scale.numpy().tolist() == [1, 2, 3]


def test_a_keras_model_in_training():
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [tf.keras.Input([3]), layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.3)]
    )
    before = [variable.numpy() for variable in model.variables]
    assert len(gradcheck.assert_grads(model, X, kwargs={"training": True}).wrt) == 5
    assert all(np.array_equal(a, b.numpy()) for a, b in zip(before, model.variables))


def test_frameworks_do_not_mix():
    foreign = type("Tensor", (), {"__module__": "torch", "shape": (), "dtype": "float32"})()
    with pytest.raises(TypeError, match="mix frameworks: tensorflow and torch"):
        gradcheck.check(tf.add, X, foreign)


def test_a_backward_pass_that_spoils_its_saved_state_fails_twice():
    @tf.custom_gradient
    def sine(x):
        saved = [tf.cos(x)]

        def backward(dy):
            saved[0] *= dy
            return saved[0]

        return tf.sin(x), backward

    assert [finding.way for finding in gradcheck.check(sine, X).findings] == ["twice"]


def test_state_on_a_stack_fails():
    kept = []

    @tf.custom_gradient
    def sine(x):
        kept.append(x)
        return tf.sin(x), lambda dy: dy * tf.cos(kept.pop())

    assert [finding.way for finding in gradcheck.check(sine, X).findings] == ["interleaved"]


def test_checks_leave_training_and_its_random_streams_as_they_were():
    def start(seed):
        tf.keras.backend.clear_session()  # In older releases, nothing else resets Keras's own stream.
        tf.keras.utils.set_random_seed(seed)
        tf.random.get_global_generator().reset_from_seed(seed)
        layers = tf.keras.layers
        model = tf.keras.Sequential(
            [tf.keras.Input([3]), layers.Dense(2), layers.BatchNormalization(), layers.Dropout(0.3)]
        )
        noisy = tf.function(lambda x: tf.nn.dropout(x, 0.2) + tf.random.normal([3], seed=7))

        def loss(x):
            x += tf.random.uniform([3]) + tf.keras.random.normal([3]) + tf.random.get_global_generator().normal([3])
            return tf.reduce_mean(tf.sin(model(noisy(x), training=True)))

        def step():
            with tf.GradientTape() as tape:
                value = loss(tf.random.shuffle(X))
            for variable, gradient in zip(model.trainable_variables, tape.gradient(value, model.trainable_variables)):
                variable.assign_sub(0.1 * gradient)
            return value

        checks = [
            lambda: gradcheck.check(loss, X, wrt="x"),
            lambda: gradcheck.check(tf.function(tf.sin), X, ways="compile"),
        ]
        return step, checks, lambda: [variable.numpy() for variable in model.variables]

    assert_no_trace(start, [0])


DRAWS = [
    lambda: tf.random.truncated_normal([3]),
    lambda: tf.random.uniform([3], 1, 99, tf.int32),
    lambda: tf.random.categorical(tf.zeros([1, 50]), 3),
    lambda: tf.random.shuffle(tf.range(50))[:3],
    lambda: tf.random.gamma([3], [1.0, 2.0, 3.0]),
    lambda: tf.random.poisson([3], 50.0),
    lambda: random_ops.parameterized_truncated_normal([3]),
]


def test_each_kind_of_draw_is_repeated_and_its_stream_left_alone():
    def draws(between):
        tf.random.set_seed(1)
        graph = tf.function(lambda: [draw() for draw in DRAWS], autograph=False)
        graph()
        between(lambda x: x * sum(tf.cast(y, x.dtype) for y in graph()))
        return [y.numpy().tolist() for y in graph()]

    assert draws(lambda f: gradcheck.assert_grads(f, X)) == draws(lambda f: None)
