"""The functions that mlx.jsonl calls."""

import mlx.core as mx


@mx.custom_function
def gated(x, gate):
    return x * mx.sigmoid(gate)


@gated.vjp
def _gated_backward(primals, dy, output):
    x, gate = primals
    s = mx.sigmoid(gate)
    return dy * s, dy * x * s * (1 - s)


def noisy(x):
    return {"y": x * mx.random.uniform(shape=x.shape), "none": None}
