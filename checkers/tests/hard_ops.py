"""NumPy ops that trouble finite differences, each with its input. Model-written and model-labelled."""

import numpy as np

RIGHT, FAULTY = [], []


def define(group, name, x, forward, backward, dtype="float64"):
    globals()[name] = lambda x: forward(x)
    globals()[f"{name}_vjp"] = lambda dy, x: {"x": backward(dy, x)}
    tensor = {"data": x} if isinstance(x, list) else {"shape": x[0], "range": x[1:]}
    group.append({"name": name, "op": name, "inputs": {"x": {**tensor, "dtype": dtype}}})


def pair(name, x, forward, slope, error, dtype="float64"):
    """An elementwise op with its right gradient, and with one whose last entry is off by a factor."""
    define(RIGHT, name, x, forward, lambda dy, x: dy * slope(x), dtype)

    def faulty(dy, x):
        gradient = np.array(dy * slope(x))
        gradient.flat[-1] *= 1 + error
        return gradient

    define(FAULTY, f"{name}_off", x, forward, faulty, dtype)


def single(x):
    return x.astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def newton_root(x):
    root = np.ones_like(x)
    for _ in range(100):
        if np.max(np.abs(root * root - x)) < 1e-9:
            break
        root = (root + x / root) / 2
    return root


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.8 * (x + 0.045 * x**3)))


def gelu_slope(x):
    t = np.tanh(0.8 * (x + 0.045 * x**3))
    return 0.5 * (1 + t) + 0.4 * x * (1 - t * t) * (1 + 0.135 * x * x)


def one_hot(x, index):
    return (np.arange(x.size) == index).astype(float)


SOME = ([7], 0.3, 1.5)
pair("plain", SOME, np.sin, np.cos, 1e-5)
pair("offset", SOME, lambda x: 3e9 + np.exp(x), np.exp, 0.02)
pair("hidden_offset", SOME, lambda x: (np.exp(x) + 1e9) - 1e9, np.exp, 0.01)
pair("tiny_scale", SOME, lambda x: 1e-200 * np.exp(x), lambda x: 1e-200 * np.exp(x), 1e-4)
pair("huge_scale", SOME, lambda x: 1e200 * np.exp(x), lambda x: 1e200 * np.exp(x), 1e-4)
pair("tiny_inputs", ([5], 1e-12, 3e-12), np.sqrt, lambda x: 0.5 / np.sqrt(x), 1e-3)
pair("huge_inputs", ([5], 1e12, 3e12), np.log, lambda x: 1 / x, 1e-4)
pair("mixed_inputs", [1e8, 3.0, 1e-3, 1e-8], np.log, lambda x: 1 / x, 1e-4)
pair("fast", SOME, lambda x: np.sin(1e7 * x), lambda x: 1e7 * np.cos(1e7 * x), 1e-3)
pair("pole", [0.2, 1 + 1e-7], lambda x: 1 / (x - 1), lambda x: -1 / (x - 1) ** 2, 1e-3)
pair("edge", [0.1, 1 - 1e-9], np.arccos, lambda x: -1 / np.sqrt((1 - x) * (1 + x)), 0.02)
pair("small_beside_huge", [40.0, 35.0, -30.0], np.exp, np.exp, 1e-3)
pair("single_inside", SOME, lambda x: np.exp(single(x)).astype(float) * np.e, lambda x: np.exp(x + 1), 0.01)
pair(
    "saturated_inside",
    [-30, 15, 9, -1, 0.5],
    lambda x: sigmoid(single(x)).astype(float),
    lambda x: sigmoid(x) * sigmoid(-x),
    0.01,
)
pair("solver", ([6], 0.5, 9), newton_root, lambda x: 0.5 / np.sqrt(x), 1e-4)
pair("many_kinks", [0.0] * 300 + [0.5], lambda x: np.maximum(x, 0), lambda x: x > 0, 1e-3)
pair("near_kinks", [1e-9, -1e-9, 2e-6], np.abs, np.sign, 1e-3)
pair("among_many", ([300000], 0.5, 1), np.tanh, lambda x: 1 - np.tanh(x) ** 2, 0.01)
pair("narrow", SOME, np.tanh, lambda x: 1 - np.tanh(x) ** 2, 0.02, "float32")
pair("narrow_many", ([100000], -1, 1), np.exp, np.exp, 0.3, "float32")
pair("narrow_tail", [-9, -6, -5.2, -4.5, 1], gelu, gelu_slope, 0.02, "float32")
pair("wide_tail", [-12, -8, -7, 1], gelu, gelu_slope, 1e-4)
pair("half", SOME, np.exp, np.exp, 0.2, "float16")

define(RIGHT, "saturated", [-800.0, -40, 37, 25], np.tanh, lambda dy, x: dy * (1 - np.tanh(x) ** 2))
define(
    RIGHT,
    "cancelling_backward",
    [-45.0, -30, 0.5],
    lambda x: np.logaddexp(0, x),
    lambda dy, x: dy * (1 - 1 / (1 + np.exp(x))),
)
define(RIGHT, "stairs", [0.3, 2.0001, -7.5], np.round, lambda dy, x: 0 * x)
define(RIGHT, "sign_at_zero", [0.0, 1.0], np.sign, lambda dy, x: 0 * x)
define(
    RIGHT, "middle_of_a_tie", [1.0, 1.0, 1.0], np.median, lambda dy, x: dy * one_hot(x, np.argsort(x, kind="stable")[1])
)
define(RIGHT, "shared_tie", [2.0, 2.0, 2.0, 0.0], np.max, lambda dy, x: dy * (x == x.max()) / np.sum(x == x.max()))
define(RIGHT, "norm_at_zero", [0.0, 0.0], np.linalg.norm, lambda dy, x: dy * x / max(np.linalg.norm(x), 1e-300))
define(RIGHT, "constant", SOME, lambda x: np.sum(x / np.sum(x)), lambda dy, x: 0 * x)
define(RIGHT, "masked", SOME, lambda x: np.where(np.arange(7) < 3, x, -np.inf), lambda dy, x: dy * (np.arange(7) < 3))
define(RIGHT, "single_backward", SOME, np.exp, lambda dy, x: (single(dy) * np.exp(single(x))).astype(float))

define(FAULTY, "tie_taken_twice", [2.0, 2.0, 0.0], np.max, lambda dy, x: dy * (x == x.max()))
define(FAULTY, "steep_at_the_kink", [0.0, 1.0], np.abs, lambda dy, x: dy * np.where(x == 0, 3, np.sign(x)))
define(FAULTY, "nan_at_the_kink", [0.0, 1.0], np.abs, lambda dy, x: dy * x / np.abs(x))
define(FAULTY, "hole_at_zero", [0.0, 1.0], np.sin, lambda dy, x: dy * np.cos(x) * (x != 0))
define(FAULTY, "zero_for_half_inside", SOME, lambda x: np.exp(x.astype(np.float16)).astype(float), lambda dy, x: 0 * x)
define(RIGHT, "binary_levels", ([12], -2.5, 2.5), lambda x: np.round(x * 1024) / 1024, lambda dy, x: 0 * x)
define(RIGHT, "coarse_binary_levels", ([12], -1.3, 1.3), lambda x: np.round(x * 256) / 256, lambda dy, x: 0 * x)
define(FAULTY, "zero_for_single_inside", SOME, lambda x: np.exp(single(x)).astype(float), lambda dy, x: 0 * x)
define(FAULTY, "zero_for_a_fast_wave", ([4], 1e8, 2e8), np.sin, lambda dy, x: 0 * x)
define(FAULTY, "straight_through", [0.3, 1.4], np.round, lambda dy, x: dy)
define(FAULTY, "drops_small_dy", SOME, np.sin, lambda dy, x: np.where(np.abs(dy) < 0.01, 0, dy) * np.cos(x))
define(FAULTY, "errors_that_cancel", SOME, np.sum, lambda dy, x: dy * (1 + 1e-4 * (one_hot(x, 1) - one_hot(x, 2))))
