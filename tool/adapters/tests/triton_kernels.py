"""Triton kernels in Triton's interpreter. scripts/test-triton runs these, as Triton is too large for scripts/test."""

import os

from support import CACHE, PROGRAM, ROOT, gradcheck, kinds, must, read_lines, report, reproduces, shell

PYTHON = CACHE / "triton/bin/python"
NORM = ROOT / "corpora/precision/triton_norm"
DOUBLING = """
import torch, triton, triton.language as tl

@triton.jit
def _double(source, result, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + places, 2 * tl.load(source + places, mask=places < size), mask=places < size)

def _launch(x, excess):
    y = torch.empty_like(x, memory_format=torch.contiguous_format)
    _double[(triton.cdiv(x.numel(), 16),)](x.contiguous(), y, x.numel() + excess, BLOCK=16)
    return y

class _Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, excess): return _launch(x, excess)
    @staticmethod
    def backward(ctx, dy): return _launch(dy, 0), None

def double(x, excess): return _Double.apply(x, excess)
"""


def flags_for(file):
    return ["--target", f"torch:{file}", "--python", PYTHON, "-j", "1"]


def test_a_tail_fault_is_caught_and_its_twin_passes():
    right, wrong = report("check", f"{NORM}.jsonl", *flags_for(f"{NORM}.py"))["cases"]
    assert (right["verdict"], wrong["verdict"]) == ("pass", "fail")
    assert (wrong["findings"][0]["input"], wrong["findings"][0]["cause"]) == ("weight", "tail_tile")


def test_a_script_shows_the_tail_fault_by_itself(tmp_path):
    spec, flags = read_lines(NORM.with_suffix(".jsonl"))[1], flags_for(f"{NORM}.py")
    (tmp_path / "repro.py").write_text(gradcheck("repro", *flags, spec=spec).stdout)
    assert reproduces(shell(PYTHON, tmp_path / "repro.py"), {"kind": "wrong_gradient"})


def test_an_access_out_of_range_costs_one_case(tmp_path):
    (tmp_path / "doubling.py").write_text(DOUBLING)
    specs = [
        {"op": "double", "inputs": {"x": {"shape": [21], "dtype": "float32"}}, "attrs": {"excess": e}} for e in (1, 0)
    ]
    wrong, right = report("check", *flags_for(tmp_path / "doubling.py"), spec=specs)["cases"]
    assert (kinds(wrong), right["verdict"]) == (["crash"], "pass")
    assert "it is at element 21 of source, which has 21" in str(wrong)


def test_from_python_it_does_not_end_the_process(tmp_path):
    (tmp_path / "doubling.py").write_text(DOUBLING)
    program = (
        "import gradcheck, torch, doubling\nfor e in 1, 0: print(gradcheck.check(doubling.double, torch.ones(21), e))"
    )
    environment = {**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": f"{PROGRAM.parent}/python:{tmp_path}"}
    printed = must(PYTHON, "-c", program, env=environment)
    assert "a load out of range" in printed and "1 pass" in printed
