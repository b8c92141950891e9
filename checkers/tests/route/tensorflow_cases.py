"""Cases for `gradcheck.check`, model-written and model-labelled by their names. Each returns (fn, args, options)."""

import numpy as np
import tensorflow as tf


def mixed(factor):
    @tf.custom_gradient
    def spoiled(x):
        return tf.identity(x), lambda dy: dy * factor if dy.dtype == tf.bfloat16 else dy

    def loss(x, w):
        h = spoiled(tf.cast(x, tf.bfloat16)) @ tf.cast(w, tf.bfloat16)
        return tf.reduce_mean(tf.cast(tf.tanh(h), tf.float32) ** 2)

    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(16, 8), (8, 24)])
    return loss, (tf.constant(x), tf.constant(w / 3)), {}


def right_casts_inside():
    return mixed(1)


def wrong_casts_inside():
    return mixed(1.25)


def right_keras_layers_in_mixed_precision():
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    net = tf.keras.Sequential([layers.Dense(16, "relu", dtype="mixed_bfloat16"), layers.LayerNormalization()])
    return net, (tf.random.normal([8, 12]),), {}
