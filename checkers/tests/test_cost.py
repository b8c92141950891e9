"""What a check costs, in calls; and that the short cuts which save calls hide nothing."""

import os
import pty
import subprocess

import pytest
from support import PROGRAM, ROOT, gradcheck, kinds, on, report

SPEED = ROOT / "corpora/speed"
TORCH_OPS = """
import pathlib
import torch

def note_a_call():
    with pathlib.Path(__file__).with_name("calls").open("a") as log:
        log.write(".")

def dense(x):
    note_a_call()
    return torch.softmax(x, 0)

def refuses_vmap(x):
    return torch.softmax(x, 0) * (1 if x[0] > -100 else 2)

class OneEntryWrong(torch.autograd.Function):
    generate_vmap_rule = True
    @staticmethod
    def forward(x): return x.cumsum(0)
    @staticmethod
    def setup_context(ctx, inputs, output): pass
    @staticmethod
    def backward(ctx, dy):
        return dy.flip(0).cumsum(0).flip(0) + 1e-4 * dy[40] * (torch.arange(len(dy)) == 17)

class WrongWhenBatched(torch.autograd.Function):
    @staticmethod
    def forward(x): return x.cumsum(0)
    @staticmethod
    def setup_context(ctx, inputs, output): pass
    @staticmethod
    def backward(ctx, dy): return dy.flip(0).cumsum(0).flip(0)
    @staticmethod
    def vmap(info, in_dims, x): return x.cumsum(0), in_dims[0]

def one_entry_wrong(x): return OneEntryWrong.apply(x)
def wrong_when_batched(x): return WrongWhenBatched.apply(x)
"""
SLOW_OPS = """
import time
import numpy as np

def slow(x):
    time.sleep(0.03)
    return np.full_like(x, x.sum())

def slow_vjp(dy, x):
    return {"x": np.full_like(x, dy.sum())}
"""


def of_size(op, size):
    return {"op": op, "inputs": {"x": {"shape": [size]}}}


def test_a_right_op_costs_few_calls_in_either_dtype():
    run = ["check", SPEED / "own_small.jsonl", *on(f"torch:{SPEED}/own_ops.py"), "--timings", "--strict"]
    for wide, narrow in zip(report(*run)["cases"], report(*run, "--dtype", "float32")["cases"], strict=True):
        assert (wide["verdict"], narrow["verdict"]) == ("pass", "pass")
        assert wide["timings"]["forward_calls"] <= 16
        assert narrow["timings"]["forward_calls"] <= 2 * wide["timings"]["forward_calls"]


def test_full_mode_batches_only_what_gives_the_same_numbers(tmp_path):
    (tmp_path / "ops.py").write_text(TORCH_OPS)
    specs = [of_size(op, 200) for op in ("dense", "refuses_vmap", "wrong_when_batched", "one_entry_wrong")]
    cases = report("check", *on(f"torch:{tmp_path}/ops.py"), "--mode", "full", "--timings", spec=specs)["cases"]
    assert [case["verdict"] for case in cases] == ["pass", "pass", "pass", "fail"]
    assert kinds(cases[3]) == ["wrong_gradient"]
    assert len((tmp_path / "calls").read_text()) < cases[0]["timings"]["forward_calls"] / 2


@pytest.fixture
def slow(tmp_path):
    (tmp_path / "ops.py").write_text(SLOW_OPS)
    return ["check", *on(f"numpy:{tmp_path}/ops.py"), "--mode", "full"]


def test_full_mode_says_what_it_is_about_to_cost(slow):
    assert "calls" in gradcheck(*slow, spec=of_size("slow", 40)).stderr


def test_a_slow_case_shows_its_progress_on_a_terminal(slow, tmp_path):
    (tmp_path / "case.json").write_text('{"op": "slow", "inputs": {"x": {"shape": [40]}}}')
    screen, terminal = pty.openpty()
    command = [PROGRAM, *slow, tmp_path / "case.json"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env={**os.environ, "TERM": "xterm"}, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "\rcase 1 of 1, " in shown
