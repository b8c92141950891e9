"""The audit command: on a suite of the user's own, on torch's tables and on the built-in suites."""

import json
import signal
import subprocess
import time

import pytest
from support import PROGRAM, gradcheck, kinds, on, report, reproduces, run_script

LIBRARY = """import numpy as np
def _square(x): return x * x
def _square_vjp(dy, x): return {"x": 2 * x * dy}
def _product_vjp(dy, x): return {"x": dy * PRODUCT}
GRADCHECK_OPS = {
    "lib.square": _square, "lib.square_vjp": _square_vjp,
    "lib.squared": _square, "lib.squared_vjp": _square_vjp,
    "lib.sin": lambda x: np.sin(x), "lib.sin_vjp": lambda dy, x: {"x": SINE * np.cos(x) * dy},
    "lib.floor": lambda x: np.floor(x), "lib.floor_vjp": lambda dy, x: {"x": 0 * dy},
    "lib.prod": lambda x: np.prod(x), "lib.prod_vjp": _product_vjp,
    "lib.cos": lambda x: np.cos(x), "lib.cos_vjp": lambda dy, x: {"x": -np.sin(x) * dy},
}
"""
BY_DIVISION = "np.prod(x) / x"
BY_OMISSION = "np.array([np.prod(np.delete(x, i)) for i in range(len(x))])"


def suite(folder, product=BY_DIVISION, sine="1"):
    """The command that audits a small library, which has no family for its cosine."""
    (folder / "lib.py").write_text(LIBRARY.replace("PRODUCT", product).replace("SINE", sine))
    family = {"dims": {"n": [1, 6]}, "inputs": {"x": {"shape": ["n"]}}}
    names = ["square", "squared", "sin", "floor", "prod"]
    (folder / "lib.jsonl").write_text("\n".join(json.dumps({"name": n, "op": f"lib.{n}", **family}) for n in names))
    return ["audit", folder / "lib.jsonl", *on(f"numpy:{folder}/lib.py")]


def failures(result):
    return [(case["op"], kinds(case)[0]) for case in result["cases"] if case["findings"]]


def assert_replays(case, target, folder):
    assert kinds(report("check", case["file"], *on(target))["cases"][0]) == kinds(case)
    script = gradcheck("repro", case["file"], *on(target)).stdout
    done = run_script(target, script, folder)
    assert reproduces(done, case["findings"][0]), script + done.stdout + done.stderr


def test_a_users_suite_is_searched_and_accounted_for(tmp_path):
    result = report(*suite(tmp_path), "--runs", 150, "--findings", tmp_path / "found")
    assert (result["exit"], failures(result)) == (1, [("lib.prod", "non_finite_gradient")])
    assert result["verified_ops"] == ["lib.prod", "lib.sin", "lib.square"]
    assert result["unverified_ops"] == {"lib.floor": "its gradient is zero"}
    assert result["uncovered_ops"] == ["lib.cos"]
    assert result["cases"][0]["spec"]["inputs"]["x"]["data"] == [0]
    assert_replays(result["cases"][0], f"numpy:{tmp_path}/lib.py", tmp_path)


def test_a_repeated_eigenvalue_and_magnified_rounding_are_no_findings(tmp_path):
    (tmp_path / "ops.py").write_text(
        "import torch\n"
        "def spectrum(x): return torch.linalg.eigvalsh(x + x.T)\n"
        "def total(x): return torch.logsumexp(x, 0)\n"
        "def shrunk(x): return torch.nn.functional.softshrink(x, 0)\n"
    )
    specs = [
        {"op": "spectrum", "inputs": {"x": [[2.0 + 5 * i + j for j in range(5)] for i in range(5)]}},
        {"op": "total", "inputs": {"x": {"shape": [2], "dtype": "float32", "data": [1521180.5, 1521180.5]}}},
        {"op": "shrunk", "inputs": {"x": [0.0]}},
    ]
    (tmp_path / "suite.json").write_text(json.dumps(specs))
    run = [tmp_path / "suite.json", *on(f"torch:{tmp_path}/ops.py")]
    assert failures(report("audit", *run, "--runs", 9, "--findings", tmp_path / "found")) == [
        ("shrunk", "wrong_gradient")
    ]


def test_a_baseline_shows_what_an_upgrade_broke_and_mended(tmp_path):
    flags = ["--runs", 150, "--baseline", tmp_path / "known.json", "--findings"]
    assert report(*suite(tmp_path), *flags, tmp_path / "a", "--update-baseline")["exit"] == 0
    assert report(*suite(tmp_path), *flags, tmp_path / "b", "--seed", 7)["exit"] == 0
    upgraded = report(*suite(tmp_path, product=BY_OMISSION, sine="2"), *flags, tmp_path / "c")
    assert upgraded["exit"] == 1
    assert {(case["op"], case["baseline"]) for case in upgraded["cases"]} == {("lib.sin", "new"), ("lib.prod", "fixed")}


def test_shards_add_up_to_the_whole(tmp_path):
    command = [*suite(tmp_path), "--runs", 150]
    whole = report(*command, "--findings", tmp_path / "whole")
    for shard in (1, 2, 3):
        output = ["--format", "json", "--output", tmp_path / f"{shard}.json"]
        gradcheck(*command, "--shard", f"{shard}/3", "--findings", tmp_path / f"found{shard}", *output)
    merged = report("merge", *tmp_path.glob("?.json"))
    assert failures(merged) == failures(whole)
    assert all(merged[key] == whole[key] for key in ("verified_ops", "unverified_ops", "uncovered_ops", "exit"))


def test_ctrl_c_reports_what_was_found(tmp_path):
    command = [PROGRAM, *suite(tmp_path), "--findings", tmp_path / "found", "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        while not any(tmp_path.glob("found/*.json")) and running.poll() is None:
            time.sleep(0.05)
        running.send_signal(signal.SIGINT)
        result = json.loads(running.communicate(timeout=60)[0])
    assert (running.returncode, failures(result)) == (130, [("lib.prod", "non_finite_gradient")])
    assert "lib.sin" in result["verified_ops"]


def test_there_must_be_something_to_audit(tmp_path):
    done = gradcheck(*suite(tmp_path), "--op", "lib.tan")
    assert done.returncode == 2
    assert "--op: nothing matches 'lib.tan'; did you mean 'lib.sin'?" in done.stderr


def test_torch_is_audited_from_its_own_tables(tmp_path):
    ops = ["torch.cholesky_inverse", "torch.nn.Linear", "torch.acos", "torch.arccos", "torch.linalg.qr", "torch.cosh"]
    flags = [word for op in ops for word in ("--op", op)]
    result = report("audit", *on("torch"), *flags, "--ways", "all", "--skip", "compile", "--runs", 120, cwd=tmp_path)
    assert {"torch.acos", "torch.nn.Linear", "torch.linalg.qr", "torch.cosh"} <= set(result["verified_ops"])
    assert "torch.arccos" not in result["verified_ops"]
    assert set(failures(result)) == {("torch.cholesky_inverse", "wrong_gradient")}
    case = result["cases"][0]
    assert case["findings"][0]["way"] == "forward"
    assert_replays({**case, "file": tmp_path / case["file"]}, "torch", tmp_path)


def test_sparse_formats_are_audited_and_a_missing_gradient_is_counted_apart(tmp_path):
    ops = [f"--op=torch.{pair}" for pair in ("neg:csr", "neg:coo", "sin:coo", "sparse.softmax:coo")]
    result = report("audit", *on("torch"), *ops, "--runs", 120, cwd=tmp_path)
    assert {"torch.neg:csr", "torch.neg:coo"} <= set(result["sparse_pairs"]["verified"])
    assert result["sparse_pairs"]["without_gradient"] == ["torch.sin:coo"]
    assert set(failures(result)) == {("torch.sin", "missing_gradient"), ("torch.sparse.softmax", "wrong_gradient")}


def test_a_spec_cannot_name_a_function_that_no_table_lists():
    result = report("check", *on("tfjs"), spec={"op": "tf.io.listModels", "inputs": {"x": [1.0]}})
    assert "has an op 'tf.io.listModels'" in result["errors"][0]["message"]


@pytest.mark.parametrize(
    ("target", "op", "kind"),
    [("mlx", "mlx.core.prod", "wrong_gradient"), ("tensorflow", "tf.math.cumprod", "wrong_gradient")],
)
def test_a_built_in_suite_shows_a_live_fault(target, op, kind, tmp_path):
    result = report("audit", *on(target), "--op", op, "--runs", 30, "--findings", tmp_path / "found")
    assert (op, kind) in failures(result)
    assert_replays(result["cases"][0], target, tmp_path)
