"""Ordinary model code, right and wrong. The cases in verdicts/ are model-written and model-labelled: each
note starts with the verdict that is due, and with the way that shows the fault."""

import functools
import json
from pathlib import Path

import pytest
from support import gradcheck, kinds, on, read_lines, report, reproduces, run_script

FOLDER = Path(__file__).with_name("verdicts")


def flags_for(target):
    return [] if target == "builtin" else on(f"{target}:{next(FOLDER.glob(target + '_ops.*'))}")


@functools.cache
def specs_of(target):
    return {spec["name"].split("/")[1]: spec for spec in read_lines(FOLDER / f"{target}.jsonl")}


def is_as_due(case, due):
    if due.startswith("not "):
        return case["verdict"] not in (due[4:], "unsupported")
    return " ".join([case["verdict"], *[f["way"] for f in case["findings"][:1] if "way" in f]]) == due


def check_torch(cases):
    message = {name: case["findings"][0].get("message", "") for name, case in cases.items() if case["findings"]}
    assert message["writes_recorded"].startswith("the forward pass overwrote x")
    assert message["writes_backward"].startswith("the backward pass overwrote dy")
    assert '"overwrites"' in message["writes_forward"]
    assert "a solver stops early" in cases["fixed_point_undeclared"]["notes"][0]
    assert kinds(cases["layer_norm_statistics_named"])[0] == "missing_gradient"
    assert "output 1, 2" in cases["layer_norm_with_statistics"]["notes"][0]
    assert "running_mean" in cases["batch_norm_training"]["notes"][0]


def check_jax(cases):
    assert '"dys": [{"shape": [3]}, null]' in cases["with_metric"]["findings"][0]["message"]
    assert cases["moving_average"]["dtype"] == "float32"


@pytest.mark.parametrize("target", ["torch", "jax", "tensorflow", "mlx", "numpy", "tfjs", "builtin"])
def test_each_case_gets_its_verdict(target):
    found = report("check", FOLDER / f"{target}.jsonl", *flags_for(target))["cases"]
    cases = {case["name"].split("/")[1]: case for case in found}
    assert cases.keys() == specs_of(target).keys()
    assert [
        case for name, case in cases.items() if not is_as_due(case, specs_of(target)[name]["note"].split(":")[0])
    ] == []
    if target == "torch":
        check_torch(cases)
    if target == "jax":
        check_jax(cases)


@pytest.mark.parametrize(
    "name",
    [
        "torch/pooled_swish",
        "torch/exp_in_place",
        "numpy/cached_square",
        "numpy/cached_square_spent",
        "tfjs/shared_square",
    ],
)
def test_a_script_runs_the_op_in_the_way_that_shows_the_fault(name, tmp_path):
    target, case = name.split("/")
    script = gradcheck("repro", *flags_for(target), spec=specs_of(target)[case]).stdout
    done = run_script(target, script, tmp_path)
    assert reproduces(done, {"kind": "wrong_gradient"}), script + done.stdout + done.stderr


def test_skip_leaves_a_way_out():
    spec = specs_of("numpy")["cached_square"]
    assert gradcheck("check", *flags_for("numpy"), "--skip", "alias,interleaved", spec=spec).returncode == 0
    assert "--skip twice" in report("check", *flags_for("numpy"), "--skip", "twice", spec=spec)["cases"][0]["rerun"]
    done = gradcheck("check", "--skip", "thrice", spec=spec)
    assert (done.returncode, "unknown way 'thrice'" in done.stderr) == (2, True)


SOFTMAX = """import time
import numpy as np
def soft(x, pause=0):
    time.sleep(pause)
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
def soft_vjp(dy, x, pause=0):
    return {"x": soft(x) * (dy - (dy * soft(x)).sum(0, keepdims=True))}
def neg(x): return -x
def neg_vjp(dy, x): return {"x": dy}
"""


@pytest.fixture
def softmax(tmp_path):
    (tmp_path / "ops.py").write_text(SOFTMAX)
    return on(f"numpy:{tmp_path}/ops.py")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_wrong_softmax_costs_few_calls(softmax, dtype):
    (case,) = report(
        "check", *softmax, "--timings", spec={"op": "soft", "inputs": {"x": {"shape": [8, 8], "dtype": dtype}}}
    )["cases"]
    assert case["findings"][0]["extent"].startswith("64 of 64")
    assert case["timings"]["forward_calls"] <= 300


def test_a_mismatch_survives_the_timeout(softmax):
    spec = {"op": "soft", "inputs": {"x": {"shape": [3, 3]}}, "attrs": {"pause": 0.03}}
    assert kinds(report("check", *softmax, "--timeout", 1.5, spec=spec)["cases"][0]) == ["wrong_gradient"]


def test_one_fault_is_one_block_of_text(softmax):
    run = ["check", "--op", "neg", "--runs", 40, *softmax]
    failed = [case for case in report(*run)["cases"] if case["verdict"] == "fail"]
    text = gradcheck(*run).stdout
    assert (len(failed) > 30, text.count(": fail: ")) == (True, 1)
    assert f"{len(failed) - 1} more cases" in text
    assert min(failed, key=lambda case: case["elements"])["name"] in text
    assert gradcheck(*run, "--verbose").stdout.count(": fail: ") == len(failed)


def test_a_variant_that_cannot_be_verified_is_said_aloud(tmp_path):
    (tmp_path / "ops.py").write_text("""import numpy as np
def step(x): return x + (x > 0)
def step_vjp(dy, x): return {"x": dy * (1 + 9 * (x == 0) * (not x.flags.c_contiguous))}
""")
    (case,) = report("check", *on(f"numpy:{tmp_path}/ops.py"), spec={"op": "step", "inputs": {"x": [0.0, 1.0]}})[
        "cases"
    ]
    assert (case["verdict"], "when the inputs are strided" in case["reason"]) == ("inconclusive", True)


GRAPH_OPS = """import numpy as np
def tensor_scatter_update(x, indices, updates):
    x = x.copy()
    x[indices[::-1, 0]] = updates[::-1]  # The first write wins.
    return x
def tensor_scatter_update_vjp(dy, x, indices, updates):
    rows = indices[:, 0].tolist()
    wins = np.array([rows.index(row) == k for k, row in enumerate(rows)])
    return {"x": dy * ~np.isin(np.arange(len(x)), rows), "updates": dy[rows] * wins}
def neg(x): return -x
def neg_vjp(dy, x): return {"x": -dy}
def exp(x): return 1 + x
def exp_vjp(dy, x): return {"x": dy}
"""


@pytest.mark.parametrize(("after", "found"), [("neg", []), ("exp", ["wrong_forward"])])
def test_a_convention_excuses_only_its_own_node(tmp_path, after, found):
    (tmp_path / "ops.py").write_text(GRAPH_OPS)
    inputs = {"x": [1.0, 2.0, 3.0], "indices": [[0], [0]], "updates": [0.5, 0.25]}
    graph = [
        {"out": "y", "op": "tensor_scatter_update", "inputs": {name: name for name in inputs}},
        {"op": after, "inputs": {"x": "y"}},
    ]
    (case,) = report("check", *on(f"numpy:{tmp_path}/ops.py"), spec={"inputs": inputs, "graph": graph})["cases"]
    assert (kinds(case), case["verdict"]) == (found, "fail" if found else "pass")


def test_fuzz_keeps_a_finding_when_a_worker_is_slow_to_start(tmp_path):
    (tmp_path / "ops.py").write_text(SOFTMAX + "time.sleep(1.5)")
    run = ["fuzz", *on(f"numpy:{tmp_path}/ops.py"), "-j", 1, "--op", "neg", "--runs", 3, "--timeout", 1]
    result = report(*run, "--findings", tmp_path / "found")
    assert (result["exit"], len(list(tmp_path.glob("found/*.json"))) > 0) == (1, True)
    assert json.dumps(result).count("did not get to confirm") == 0
