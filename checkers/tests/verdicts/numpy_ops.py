"""The functions that numpy.jsonl calls."""

import numpy as np

_SCALE = np.float32(np.sqrt(2 / np.pi))
_CUBIC = np.float32(0.044715)


# The tanh form of GELU, in float32 throughout.


def tanh_gelu(x):
    x = x.astype(np.float32)
    return x / 2 * (1 + np.tanh(_SCALE * (x + _CUBIC * x * x * x)))


def tanh_gelu_vjp(dy, x):
    x = x.astype(np.float32)
    inner = _SCALE * (x + _CUBIC * x * x * x)
    inner_slope = _SCALE * (1 + 3 * _CUBIC * x * x)
    return {"x": dy * ((1 + np.tanh(inner)) / 2 + x / 2 * inner_slope / np.cosh(inner) ** 2)}


def tanh_gelu_short_slope(x):
    return tanh_gelu(x)


def tanh_gelu_short_slope_vjp(dy, x):
    x = x.astype(np.float32)
    inner = _SCALE * (x + _CUBIC * x * x * x)
    inner_slope = _SCALE * (1 + _CUBIC * x * x)
    return {"x": dy * ((1 + np.tanh(inner)) / 2 + x / 2 * inner_slope / np.cosh(inner) ** 2)}


# A cache that the forward pass fills for the backward pass.

_cache = {}


def cached_square(x, spends):
    _cache["x"] = x.copy()
    return x * x


def cached_square_vjp(dy, x, spends):
    if spends:
        _cache["x"] *= 2
        return {"x": _cache["x"] * dy}
    return {"x": 2 * _cache["x"] * dy}


def masked(x):
    _cache[x.tobytes()] = np.random.rand(*x.shape) < 0.5
    return {"kept": x * _cache[x.tobytes()], "nothing": None}


def masked_vjp(dy, x):
    return {"x": dy["kept"] * _cache[x.tobytes()]}
