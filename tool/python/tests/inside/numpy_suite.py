"""The Python package on NumPy, and what does not depend on the framework."""

import multiprocessing
import os
import signal
from pathlib import Path

import gradcheck
import numpy as np
import pytest
from training import assert_no_trace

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


@pytest.mark.parametrize("form", [lambda x: x[::-1, ::2], np.asfortranarray, lambda x: x.view(np.recarray)])
def test_a_fault_that_needs_the_callers_form_is_found(form):
    given = form(np.linspace(0, 1, 12).reshape(3, 4))

    def vjp(dy, x, factor):
        return dy * np.cos(x) * (factor if (type(x), x.strides) == (type(given), given.strides) else 1)

    for factor, verdict in ((1, "pass"), (2, "fail")):
        assert gradcheck.check(lambda x, _: np.sin(x), given, factor, vjp=vjp, skip="layout").verdict == verdict


def test_checks_leave_training_as_it_was():
    def start(seed):
        w = np.random.randn(3)

        kept = {}

        def vjp(dy, w):
            return dy * kept["scale"] * np.cos(w * kept["scale"])

        def noisy(w):
            kept["scale"] = np.random.rand(3)
            return np.sum(np.sin(w * kept["scale"]))

        def step():
            value = noisy(w)
            w[...] -= 0.1 * vjp(1, w)
            return value

        return step, [lambda: gradcheck.check(noisy, w, vjp=vjp, skip="interleaved")] * 2, lambda: [w]

    assert_no_trace(start, range(3))
