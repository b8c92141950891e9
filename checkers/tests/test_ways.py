"""The optional ways, complex numbers, domains and special values. The cases in ways/ are model-written and
model-labelled: each note is the verdict that is due, and the way or the cause of the finding."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import gradcheck, on, read_lines, report, reproduces, run_script

FOLDER = Path(__file__).with_name("ways")


@pytest.fixture(autouse=True)
def quick_compiler(monkeypatch):
    monkeypatch.setenv("GRADCHECK_TORCH_BACKEND", "aot_eager")


def flags_for(target):
    return on(f"{target}:{FOLDER}/{target}_ops.py")


def spec_of(target, name):
    return next(spec for spec in read_lines(FOLDER / f"{target}.jsonl") if spec["name"] == name)


def summary(case, due):
    told = [finding.get("way") or finding.get("cause") for finding in case["findings"][:1]]
    return " ".join([case["verdict"], *filter(None, told)][: len(due.split())])


@pytest.mark.parametrize("target", ["torch", "jax", "tensorflow", "mlx", "numpy"])
def test_each_case_gets_its_verdict(target):
    due = {spec["name"]: spec["note"] for spec in read_lines(FOLDER / f"{target}.jsonl")}
    result = report("check", FOLDER / f"{target}.jsonl", *flags_for(target))
    cases = {case["name"]: case for case in result["cases"]}
    if target == "torch" and result["target"]["version"].startswith("2.4."):
        due["branching"] = "fail"  # Its own fault: a compiled torch.func.vjp gives zeros across a graph break.
    assert {name: summary(case, due[name]) for name, case in cases.items()} == due
    assert all(c["findings"][0]["kind"] == "missing_gradient" for n, c in cases.items() if n.startswith("no_rule_for"))
    if target == "torch":
        assert cases["linear"]["ways"] == ["forward", "vmap", "compile", "autocast"]
        assert any(note.startswith("forward was not run") for note in cases["no_rules"]["notes"])
        assert '"domain": "symmetric"' in cases["symmetric_data"]["notes"][0]


@pytest.mark.parametrize(
    "name",
    [
        "torch/jvp_drops_last_float32",
        "torch/jvp_is_constant_order2",
        "torch/vmap_detaches_shared",
        "torch/unscales",
        "torch/skewed_when_compiled",
        "torch/unit_skewed",
        "jax/centred_over_the_batch",
        "jax/square_as_in_torch",
    ],
)
def test_a_script_runs_the_op_in_the_way_that_shows_the_fault(name, tmp_path):
    target, case = name.split("/")
    script = gradcheck("repro", *flags_for(target), spec=spec_of(target, case)).stdout
    done = run_script(target, script, tmp_path)
    assert reproduces(done, {"kind": "wrong_gradient"}), script + done.stdout + done.stderr


def test_the_report_names_the_ways_that_were_not_run():
    assert "ways not run: forward, vmap, compile, autocast;" in gradcheck("check", "--op", "sin").stdout
    assert "ways not run: vmap, compile, autocast\n" in gradcheck("check", "--op", "sin", "--ways", "all").stdout


def test_fuzz_finds_faults_at_special_values_and_respects_a_range(tmp_path):
    x, masked = {"x": {"shape": [6]}}, {"x": {"shape": [2, 3]}, "keep": [[True, False, True], [True, True, False]]}
    specs = {
        "leaky_exp": {"op": "leaky_exp", "inputs": x},
        "masked_softmax": {"op": "masked_softmax", "inputs": masked},
        "product_by_division": {"op": "product_by_division", "inputs": {"x": {"shape": ["n"]}}, "dims": {"n": 4}},
        "polar_factor": {"op": "polar_factor", "inputs": {"a": {"shape": ["n", "n"]}}, "dims": {"n": 2}},
    }
    right = [
        {**specs["leaky_exp"], "attrs": {"clamps": True}},
        {"op": "leaky_exp", "inputs": {"x": {"shape": [6], "range": [-50, 50]}}},
        {**specs["masked_softmax"], "attrs": {"is_safe": True}},
        {"op": "nuclear_norm", "inputs": {"a": {"shape": [3, 3]}}},
        {"op": "factor", "inputs": {"a": {"shape": ["n", "n"], "domain": "spd"}}, "dims": {"n": [1, 4]}},
        {"op": "factor", "inputs": {"a": [[2.0, 0.5], [0.5, 1.0]]}},
    ]
    run = ["fuzz", *flags_for("torch"), "--runs", 160]
    found = report(*run, "--findings", tmp_path / "wrong", spec=list(specs.values()))["cases"]
    assert {case["op"] for case in found if case["verdict"] == "fail"} == specs.keys()
    assert report(*run, "--findings", tmp_path / "right", spec=right)["summary"]["fail"] == 0


def test_a_complex_finding_shrinks_and_replays(tmp_path):
    np.save(tmp_path / "z.npy", np.asfortranarray(np.arange(6).reshape(2, 3) * (1 + 0.5j), np.complex64))
    spec = {**spec_of("numpy", "no_conjugate"), "inputs": {"z": {"file": str(tmp_path / "z.npy")}}}
    filled = json.loads(gradcheck("eval", *flags_for("numpy"), spec=spec).stdout)["inputs"]["z"]
    assert (filled["dtype"], filled["shape"], filled["data"][:6]) == ("complex64", [2, 3], [0, 0, 1, 0.5, 2, 1])
    shrunk = json.loads(gradcheck("shrink", *flags_for("numpy"), spec=spec).stdout)
    assert (len(shrunk["inputs"]["z"]["data"]), shrunk["inputs"]["z"]["dtype"][:7]) == (2, "complex")
    assert report("check", *flags_for("numpy"), spec=shrunk)["cases"][0]["findings"][0]["cause"] == "conjugate"


@pytest.mark.parametrize(
    ("tensor", "complaint"),
    [
        ({"shape": [2, 3], "domain": "spd"}, "needs square matrices"),
        ({"shape": [3], "domain": "round"}, "unknown domain 'round'"),
        ({"data": [[1.0, 2.0], [2.0, 1.0]], "domain": "spd"}, "not in the domain spd"),
        ({"data": [[1.0, 0.0], [0.0, 0.0]], "domain": "orthogonal"}, "not in the domain orthogonal"),
        ({"shape": [3], "domain": "unit", "range": [0, 1]}, 'leave "range" out'),
        ({"data": [1.0, 2.0, 3.0], "dtype": "complex64"}, "an imaginary part after each real part"),
    ],
)
def test_a_bad_domain_or_complex_tensor_is_refused(tensor, complaint):
    done = gradcheck("check", spec={"op": "sin", "inputs": {"x": tensor}})
    assert (done.returncode, complaint in done.stderr, "inputs.x" in done.stderr) == (2, True, True)


@pytest.mark.parametrize("domain", ["symmetric", "spd", "lower", "upper", "orthogonal", "unit", "simplex"])
def test_the_op_library_is_right_on_each_domain_in_both_modes_to_second_order(domain):
    spec = {"op": "sin", "inputs": {"x": {"shape": ["b", "n", "n"], "domain": domain}}, "dims": {"b": 2, "n": [1, 5]}}
    result = report("check", "--order", 2, "--ways", "forward", "--runs", 6, spec=spec)
    assert (result["summary"]["pass"], result["cases"][0]["ways"]) == (6, ["forward"])
