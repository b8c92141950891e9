"""The Python package on TensorFlow. test_package.py runs this in TensorFlow's environment."""

import gradcheck
import numpy as np
import pytest
import tensorflow as tf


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
