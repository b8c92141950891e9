import mlx.core as mx


def mixed(z, x):
    return z * z * x, mx.abs(z)


@mx.custom_function
def cube(x):
    return x * x * x


@cube.jvp
def _(x, tangent):
    return 2 * x * x * tangent
