"""The functions that tensorflow.jsonl calls."""

import tensorflow as tf


@tf.custom_gradient
def log_cosh(x):
    def backward(dy):
        return dy * tf.sinh(x)

    return tf.math.log(tf.cosh(x)), backward


@tf.custom_gradient
def log_cosh_fixed(x):
    def backward(dy):
        return dy * tf.tanh(x)

    return tf.math.log(tf.cosh(x)), backward


def gaussian_noise_gain(x, spread):
    return x * tf.random.normal(tf.shape(x), 1.0, spread, x.dtype)


@tf.custom_gradient
def gain_by_position(x, gain):
    return gain * x, lambda dy: (gain * dy, None)


@tf.custom_gradient
def gain_by_keyword(x, gain=1.0):
    return gain * x, lambda dy: 2 * dy


def with_metric(x):
    return tf.nn.dropout(x, 0.5), tf.stop_gradient(tf.reduce_sum(x))
