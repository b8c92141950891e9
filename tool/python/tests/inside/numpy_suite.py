"""The Python package on NumPy, and what does not depend on the framework."""

import multiprocessing
import os
import signal
from pathlib import Path

import gradcheck
import numpy as np
import pytest

X = np.array([0.3, -1.2, 0.8])


def sine_vjp(dy, x):
    return dy * np.cos(x)


def children():
    return [int(pid) for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]


def test_a_hand_written_backward_pass():
    gradcheck.assert_grads(np.sin, X, vjp=sine_vjp)
    result = gradcheck.check(lambda x, n, w: x * w * n, X, 2, X + 1, vjp=lambda dy, x, n, w: (dy * w * n, dy * x))
    assert [finding.input for finding in result.findings] == ["w"]


def test_a_large_input_is_saved_beside_its_spec(tmp_path):
    gradcheck.assert_grads(np.sin, np.linspace(0, 1, 30000), vjp=sine_vjp).save(tmp_path / "case.json")
    assert np.array_equal(np.load(tmp_path / "case.0.npy"), np.linspace(0, 1, 30000))


def test_bad_use_is_named(monkeypatch):
    with pytest.raises(TypeError, match="vjp="):
        gradcheck.check(np.sin, X)
    with pytest.raises(TypeError, match="no float tensor"):
        gradcheck.check(np.sin, 1.0)
    monkeypatch.setenv("GRADCHECK_PROGRAM", "/no/such/program")
    with pytest.raises(gradcheck.EngineError, match="cannot run"):
        gradcheck.check(np.sin, X, vjp=sine_vjp)


def test_an_engine_that_dies_is_an_error():
    def deadly(dy, x):
        for pid in children():
            os.kill(pid, signal.SIGKILL)
        return sine_vjp(dy, x)

    with pytest.raises(gradcheck.EngineError, match="died of signal 9"):
        gradcheck.check(np.sin, X, vjp=deadly)
    gradcheck.assert_grads(np.sin, X, vjp=sine_vjp)


def test_ctrl_c_leaves_no_process():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    with pytest.raises(KeyboardInterrupt):
        gradcheck.check(np.sin, X, vjp=lambda dy, x: signal.raise_signal(signal.SIGINT))
    assert children() == []


def verdict(scale):
    return gradcheck.check(np.sin, X, vjp=lambda dy, x: sine_vjp(dy, x) * scale).verdict


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_checks_too():
    assert verdict(1) == "pass"
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(verdict, [1, 2]) == ["pass", "fail"]
