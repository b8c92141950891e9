import tensorflow as tf


def mixed(z, x):
    return z * tf.math.conj(z) * tf.cast(x, z.dtype) + tf.exp(z), tf.abs(z)


@tf.custom_gradient
def square_without_conjugate(z):
    return z * z, lambda dy: 2 * dy * z


def skewed_in_a_graph(x):
    return tf.sin(x) + (0 if tf.executing_eagerly() else x - tf.stop_gradient(x))


def dropped(x):
    return tf.nn.dropout(tf.sin(x), 0.5)
