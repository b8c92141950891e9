"""Gradients that are wrong in one dtype alone, everyday layers, and approximate ops, through the Python package."""

from pathlib import Path

import pytest
from support import get_their_answers, on, report

FOLDER = Path(__file__).with_name("route")
OPS = """import numpy as np
def cube(x): return x ** 3
def cube_vjp(dy, x): return {"x": 3 * x * x * dy}
def sine(x, error=0): return np.sin(x)
def sine_vjp(dy, x, error=0): return {"x": (1 + error) * np.cos(x) * dy}
def residual(x): return (np.sin(x) + 1000) - 1000
def residual_vjp(dy, x): return {"x": 0 * dy}
def residue(x): return np.array([x[0] + 1.1e-16 * x[1], (x[1] + 3) - 3])
def residue_vjp(dy, x): return {"x": dy}
def versine(x): return (1 - np.cos(x)) / x
def versine_vjp(dy, x): return {"x": dy * (np.cos(x) - 1) / x**2}
def square_root(x): return np.sqrt(x * x)
def square_root_vjp(dy, x): return {"x": np.sign(x) * dy}
"""


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax", "tensorflow"])
def test_each_case_gets_its_answer(framework):
    get_their_answers(framework, FOLDER / f"{framework}_cases.py", seeds=3 if framework == "numpy" else 1)


@pytest.fixture
def check(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    return lambda spec, *flags: report("check", *on(f"numpy:{tmp_path}/ops.py"), *flags, spec=spec)["cases"][0]


def test_float32_is_resolved_finely(check):
    assert check({"op": "cube", "inputs": {"x": {"shape": [40], "dtype": "float32"}}})["resolution"] < 5e-4


def test_accuracy_coarsens_a_check_only_as_it_must(check):
    assert check({"op": "sine", "inputs": {"x": {"shape": [40]}}, "accuracy": 1e-3})["resolution"] < 0.04


def test_a_small_error_comes_with_the_tolerance_that_admits_it(check):
    spec = {"op": "sine", "inputs": {"x": {"shape": [40]}}, "attrs": {"error": 3e-6}}
    tolerance = float(check(spec)["findings"][0]["message"].split('"tolerance": ')[1].split(",")[0])
    admitted = check({**spec, "tolerance": tolerance})
    assert (tolerance, admitted["verdict"]) == (1e-5, "pass")
    assert "tolerance" in admitted["notes"][0]


def test_stairs_of_rounding_at_zero_are_no_flat_piece(check):
    assert check({"op": "residual", "inputs": {"x": [0.0]}})["verdict"] == "fail"


def test_the_slope_on_one_stair_of_a_cancellation_does_not_pass(check):
    assert check({"op": "versine", "inputs": {"x": [1e-4]}})["verdict"] != "pass"


def test_a_residue_of_rounding_in_the_jacobian_is_no_fault(check):
    assert check({"op": "residue", "inputs": {"x": [0.0, 0.0]}}, "--mode", "full")["verdict"] == "pass"


def test_an_output_that_is_lost_in_its_dtype_alone_is_a_finding(check):
    (finding,) = check({"op": "square_root", "inputs": {"x": {"shape": [1], "data": [300], "dtype": "float16"}}})[
        "findings"
    ]
    assert (finding["kind"], finding["cause"], finding["expected"]) == ("wrong_forward", "narrow_range", 300)
