"""Places and stops in TensorFlow. The cases are model-written."""

import sys

import gradcheck
import pytest
import tensorflow as tf
from judging import cases_in, hold_to_its_labels


def around(middle, **options):
    first = tf.keras.layers.Dense(4, kernel_initializer=tf.keras.initializers.GlorotUniform(0))

    def model(x):
        h = first(x)
        return tf.tanh(middle(h + tf.nn.softmax(h - tf.stop_gradient(tf.reduce_max(h))))) + h

    return model, [tf.random.stateless_normal((2, 3), (1, 2))], options


def wrong_stop_in_a_function():
    @tf.function
    def centre(x):
        return x - tf.stop_gradient(tf.reduce_mean(x))  # here

    return around(centre)


def wrong_stop_of_keras():
    return around(lambda x: x * tf.keras.ops.stop_gradient(x))  # here


def wrong_float():
    return around(lambda x: x * float(tf.reduce_sum(x)))  # here


def wrong_rule_and_a_stop():
    @tf.custom_gradient
    def sine(x):
        def backward(dy):  # here
            return dy * tf.sin(x)

        return tf.sin(x), backward

    def gate(x):
        return x * tf.stop_gradient(tf.sigmoid(x))  # here

    return around(lambda x: sine(gate(x)))


def wrong_nan():
    """makes a NaN"""

    def root(x):
        roots = x**1.5  # here
        return tf.where(x > 0, roots, x)

    return around(root)


def right_stop_by_name():
    def quantise(x):
        return x + tf.stop_gradient(tf.round(x) - x)

    return around(quantise, stops=["quantise"])


def right_rule_by_name():
    @tf.custom_gradient
    def reverse(x):
        return tf.identity(x), lambda dy: -dy

    return around(reverse, stops=["reverse"])


@pytest.mark.parametrize(("name", "case"), cases_in(sys.modules[__name__]).items())
def test_a_model_gets_its_verdict_and_its_places(name, case):
    fn, args, options = case()
    hold_to_its_labels(case, gradcheck.check(fn, *args, **options))
