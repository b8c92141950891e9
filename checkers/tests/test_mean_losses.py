"""A mean over many elements has a gradient far smaller than its dy, and is judged on its own scale."""

import pytest
from support import on, report

OPS = """
import numpy as np

def squared_error(x, y, **fault):
    return ((x - y) ** 2).mean()

def squared_error_vjp(dy, x, y, factor=1, entries=None, only_in=None):
    dx = 2 * dy * (x - y) / x.size
    if only_in in (None, x.dtype.name):
        dx.reshape(-1)[np.argsort(-np.abs(dx), axis=None)[:entries]] *= factor
    return {"x": dx, "y": -2 * dy * (x - y) / x.size}
"""


@pytest.fixture
def check(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)

    def cases(shape, *faults):
        inputs = {"x": {"shape": shape}, "y": {"shape": shape}}
        specs = [{"op": "squared_error", "inputs": inputs, "attrs": fault} for fault in faults]
        flags = [*on(f"numpy:{tmp_path}/ops.py"), "--dtype", "float32", "--timings"]
        return report("check", *flags, spec=specs)["cases"]

    return cases


SHAPES = pytest.mark.parametrize("shape", [[16, 16], [64, 128], [256, 512]], ids=str)


@SHAPES
def test_a_right_one_passes_in_few_calls(check, shape):
    (case,) = check(shape, {})
    assert case["verdict"] == "pass"
    assert case["timings"]["forward_calls"] <= 50  # Differences in float32 would take thousands.


@SHAPES
def test_an_error_in_every_dtype_fails(check, shape):
    cases = check(shape, {"factor": 1.05}, {"factor": 0, "entries": 1}, {"factor": 1.05, "entries": 1})
    assert [case["verdict"] for case in cases] == ["fail"] * 3


@SHAPES
def test_an_error_in_float32_alone_fails(check, shape):
    faults = [{"factor": 1.05}, {"factor": 0}, {"factor": 0, "entries": 1}, {"factor": 1.05, "entries": 1}]
    cases = check(shape, *({**fault, "only_in": "float32"} for fault in faults))
    assert [case["verdict"] for case in cases] == ["fail"] * 4


def test_a_few_entries_among_half_a_million(check):
    cases = check([1024, 512], {}, {"factor": 1.01, "entries": 3, "only_in": "float32"})
    assert [case["verdict"] for case in cases] == ["pass", "fail"]
