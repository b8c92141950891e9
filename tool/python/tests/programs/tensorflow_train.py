import tensorflow as tf


@tf.custom_gradient
def square(x):
    return x * x, lambda dy: dy * x


@tf.custom_gradient
def sine(x):
    return tf.sin(x), lambda dy: dy * tf.cos(x)


weight = tf.Variable([1.0, 0.5, 2.0])
squared = tf.function(lambda x: square(weight * x))
tf.random.set_seed(0)
for _ in range(3):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(sine(squared(tf.random.normal([4, 3]))))
    weight.assign_sub(0.1 * tape.gradient(loss, weight))
    print(float(loss))

print([op.type for op in squared.get_concrete_function(tf.TensorSpec([None, 3])).graph.get_operations()])
