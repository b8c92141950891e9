import json
import math
from pathlib import Path

from support import gradcheck, kinds, on, report

OPS = """import numpy as np
def ramp(x): return x * x
def ramp_vjp(dy, x):
    gradient = np.array(2 * x * dy)
    gradient[..., 8:] = 0
    return {"x": gradient}
"""


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_builtin_has_no_findings(tmp_path):
    result = report("fuzz", "--runs", 5000, "--findings", tmp_path / "found")
    assert (result["exit"], result["cases"], (tmp_path / "found").exists()) == (0, [], False)
    assert result["summary"]["pass"] > 4900


def test_findings_are_distinct_small_ordered_and_repeatable(tmp_path):
    run = ["fuzz", *on("tfjs"), "--op", "gather*", "--op", "pad", "--runs", 600]
    cases = report(*run, "--findings", tmp_path / "a", "-j", 1)["cases"]
    found = [(case["op"], kinds(case)[0]) for case in cases]
    assert found[:2] == [("pad", "wrong_gradient"), ("gather_nd", "accepted_bad_index")]
    assert {("gather_nd", "missing_gradient"), ("gather", "gradient_throws")} <= set(found)
    assert len(found) < 12
    for case in cases:
        assert (
            sum(math.prod(tensor["shape"]) for tensor in json.loads(Path(case["file"]).read_text())["inputs"].values())
            <= 24
        )
    assert report("check", tmp_path / "a", *on("tfjs"))["summary"]["fail"] == len(cases)

    before = contents(tmp_path / "a")
    gradcheck(*run, "--findings", tmp_path / "b", "-j", 2)
    assert gradcheck(*run, "--findings", tmp_path / "a").returncode == 1
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == before

    skipped = report(*run, "--findings", tmp_path / "c", "--skip", "empty,bad_index")["cases"]
    assert not any("empty" in case["name"] or "bad_index" in case["name"] for case in skipped)
    assert 0 < len(skipped) < len(cases)


def test_a_frameworks_limit_on_rank_is_no_finding(tmp_path):
    result = report("fuzz", "--op", "sparse_dense_add", *on("tensorflow"), "--runs", 64, "--findings", tmp_path)
    assert result["summary"]["unsupported"] > 0
    assert not any("forward_throws" in case["name"] for case in result["cases"])


def test_an_op_of_the_users_is_fuzzed_from_its_spec_and_shrunk(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    flags = on(f"numpy:{tmp_path}/ops.py")
    spec = {"op": "ramp", "inputs": {"x": {"shape": [3, 4]}}}
    assert gradcheck("shrink", *flags, spec=spec).returncode == 2
    (case,) = report("fuzz", *flags, "--runs", 200, "--findings", tmp_path / "found", spec=spec)["cases"]
    assert case["call"] == "ramp(x: float64[9])"
    shrunk = json.loads(gradcheck("shrink", *flags, spec={**spec, "inputs": {"x": {"shape": [5, 40]}}}).stdout)
    assert shrunk["inputs"]["x"]["shape"] == [9]
