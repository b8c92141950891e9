"""Calls that share a graph, reuse memory or are sent ahead get the verdicts that plain calls would."""

from pathlib import Path

import pytest
from support import kinds, on, report

OPS = Path(__file__).with_name("short_cut_ops.py")
DUE = [
    ("one_gradient_buffer", {}, "wrong_gradient"),
    ("saves_in_a_queue", {}, "wrong_gradient"),
    ("dies_of_views", {}, "crash"),
    ("dies_of_a_zero_dy", {}, "crash"),
    ("throws_for_a_zero_dy", {}, "gradient_throws"),
    ("flushes_a_small_contiguous_dy", {}, "wrong_gradient"),
    ("keeps_its_inputs", {}, "pass"),
    ("noisy", {"source": "python"}, "pass"),
    ("noisy", {"source": "numpy"}, "pass"),
]


def outcomes(specs, *flags):
    cases = report("check", *on(f"torch:{OPS}"), *flags, spec=specs)["cases"]
    return [[*kinds(case), case["verdict"]][0] for case in cases]


@pytest.mark.parametrize("shape", [[3, 4], [200, 120]], ids=["in one round trip", "in several"])
def test_each_op_gets_its_verdict(shape):
    specs = [{"op": op, "attrs": attrs, "inputs": {"x": {"shape": shape}}} for op, attrs, _ in DUE]
    assert outcomes(specs) == [due for _, _, due in DUE]


def test_frames_that_overflow_the_socket_both_ways():
    inputs = {f"x{k}": {"shape": [20, 20]} for k in range(60)}
    assert outcomes([{"op": "squares", "inputs": inputs}]) == ["pass"]


def test_another_thread_may_change_what_the_op_refers_to():
    assert outcomes([{"op": "beside_a_thread", "inputs": {"x": [1.0, 2.0]}}] * 10) == ["pass"] * 10
