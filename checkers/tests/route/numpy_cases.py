"""Cases for `gradcheck.check`, model-written and model-labelled by their names. Each returns (fn, args, options)."""

import numpy as np


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def dead_zone(slope_inside, values):
    def vjp(dy, e):
        return dy * np.where(np.abs(e) < 4e-6, slope_inside, 1)

    return lambda e: e - np.clip(e, -4e-6, 4e-6), (np.array(values),), {"vjp": vjp}


def right_narrow_dead_zone():
    return dead_zone(0, [0.0, 1e-6, -3e-6, 0.5, 5e-6])


def right_narrow_dead_zone_alone():
    return dead_zone(0, [1.3e-6])


def wrong_narrow_dead_zone_ignored_outside():
    return lambda e: e - np.clip(e, -4e-6, 4e-6), (np.array([1e-6, 0.5]),), {"vjp": lambda dy, e: 0 * dy}


def layer_norm(width, dtype):
    def norm(x, gain):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-8) * gain

    def vjp(dy, x, gain):
        r = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-8)
        unit = (x - x.mean(-1, keepdims=True)) * r
        dx = dy * gain * r - (dy * r * gain).mean(-1, keepdims=True)
        return dx - unit * r * (dy * gain * unit).mean(-1, keepdims=True), (dy * unit).sum(0)

    return norm, (normal(7, width, dtype=dtype), normal(width, dtype=dtype)), {"vjp": vjp}


def right_norm_of_one_entry():
    return layer_norm(1, np.float64)


def right_norm_of_one_entry_in_float32():
    return layer_norm(1, np.float32)


def rotation(leading, point, **options):
    def quaternion(w):
        angle = np.linalg.norm(w)
        return np.r_[np.cos(angle / 2), (0.5 - angle**2 / 48 if angle < 1e-3 else np.sin(angle / 2) / angle) * w]

    def vjp(dy, w):
        angle = np.linalg.norm(w)
        scale, d_scale, d_real = 0.5 - angle**2 / 48, -1 / 24 + angle**2 / 960, leading + angle**2 / 96
        if angle >= 1e-3:
            scale = np.sin(angle / 2) / angle
            d_scale, d_real = (np.cos(angle / 2) / 2 - scale) / angle**2, -scale / 2
        return dy[0] * d_real * w + scale * dy[1:] + d_scale * (dy[1:] @ w) * w

    return quaternion, (np.array(point),), {"vjp": vjp, **options}


def right_small_angle():
    return rotation(-0.25, [9e-5, -1.5e-4, 6e-5])


def wrong_small_angle_series():
    return rotation(-1, [9e-5, -1.5e-4, 6e-5])


def wrong_small_angle_series_near_its_edge():
    return rotation(-0.5, [6e-4, -5e-4, 3e-4])


def right_many_turns():
    return rotation(-0.25, [710.5, 710.5, 0.0966])


def running_mean(count, dtype=np.float32):
    """Adds one term after another, in both passes."""
    ids = np.arange(count) % 3

    def vjp(dy, rows):
        dx = np.zeros_like(rows)
        np.add.at(dx, ids, dy / rows.dtype.type(count))
        return dx

    return (
        lambda rows: np.cumsum(rows[ids])[-1] / rows.dtype.type(count),
        (1 + normal(3, dtype=dtype) ** 2,),
        {"vjp": vjp},
    )


def right_long_float32_sum():
    return running_mean(30_000)


def right_very_long_float32_sum():
    """May be inconclusive."""
    return running_mean(1_000_000)


def solver(factor, rate=0.5, stop=1e-6, **options):
    def solve(x):
        y = np.zeros_like(x)
        while np.abs(step := rate * np.tanh(y) + x - y).max() > stop:
            y = y + step
        return y

    return solve, (normal(6),), {"vjp": lambda dy, x: factor * dy / (1 - rate / np.cosh(solve(x)) ** 2), **options}


def right_solver():
    return solver(1)


def right_slow_solver():
    """May be inconclusive."""
    return solver(1, 0.95, 1e-4)


def wrong_solver():
    return solver(1.01)


def wrong_solver_with_a_loose_accuracy():
    return solver(2, accuracy=1e-2)


def approximate(error, size=50, **options):
    def vjp(dy, x):
        return dy * (np.cos(x) + error(x))

    return np.sin, (normal(size),), {"vjp": vjp, **options}


def right_within_tolerance():
    return approximate(lambda x: 4e-5 * np.sin(1e3 * x), tolerance=1e-4)


def right_many_entries_within_tolerance():
    return approximate(lambda x: 4e-5 * np.sin(1e3 * x), 20_000, tolerance=1e-4)


def of_many_sizes(error, size):
    def vjp(dy, x):
        return dy * (x / np.hypot(x, 0.1) + error(np.arange(size)))

    return lambda x: np.hypot(x, 0.1), (np.geomspace(1, 1e4, size),), {"vjp": vjp, "tolerance": 1e-3}


def right_just_within_tolerance_at_inputs_of_many_sizes():
    return of_many_sizes(lambda i: 9e-4 * np.sin(1e3 * i), 2000)


def wrong_beyond_tolerance_at_a_large_input():
    return of_many_sizes(lambda i: 4e-3 * (i == 19), 20)


def wrong_beyond_tolerance_beside_large_inputs():
    return of_many_sizes(lambda i: 4e-3 * (i == 0), 20)


def wrong_thrice_the_tolerance():
    return approximate(lambda x: 3e-4 * np.cos(x), tolerance=1e-4)


def wrong_one_entry_beyond_tolerance():
    return approximate(lambda x: 2e-5 * np.sin(1e3 * x) + 6e-4 * (np.arange(x.size) == 31), tolerance=1e-4)
