"""Fused kernels in narrow dtypes, held to a `reference` or a `surrogate`. The kernels in corpora/precision are
model-written and model-labelled: each note starts with `right` or `wrong`."""

import pytest
from support import ROOT, gradcheck, kinds, on, read_lines, report, reproduces, run_script

FOLDER = ROOT / "corpora/precision"
CAUSES = {
    "transformer": {
        "rms_norm_whole_blocks_fp16": "tail_tile",
        "rms_norm_narrow_dw_bf16": "narrow_sum",
        "rms_norm_narrow_total_fp16": "narrow_range",
        "cross_entropy_all_rows_bf16": "constant_factor",
    },
    "layers": {"gelu/flat_tail/bfloat16": "tail_tile", "dense/narrow_dw/bfloat16": "narrow_sum"},
    "models": {"mlp/whole_tiles/bfloat16": "tail_tile"},
}
# Rounding could hide whole entries of these gradients, so they may also be inconclusive.
BLURRED = {"divergence/stored_steps_close/bfloat16", "shared_keys/once_shifted/bfloat16", "scan/narrow_state/bfloat16"}
SQUARES = """
def square(x): return x * x
def square_vjp(dy, x): return {"x": 2 * x * dy}
def halved(x): return x * x
def halved_vjp(dy, x): return {"x": x * dy}
def bare(x): return x * x
def shifted(x): return x * x + 0.1
def shifted_vjp(dy, x): return {"x": 2 * x * dy}
def rounded(x): return x.round()
def rounded_vjp(dy, x): return {"x": dy}
"""


def flags_for(name):
    return on(f"torch:{FOLDER / name}.py")


def spec_named(file, name):
    return next(spec for spec in read_lines(FOLDER / f"{file}.jsonl") if spec["name"] == name)


@pytest.fixture
def squares(tmp_path):
    (tmp_path / "squares.py").write_text(SQUARES)
    return on(f"numpy:{tmp_path}/squares.py")


@pytest.mark.parametrize("name", CAUSES)
def test_each_kernel_gets_its_verdict_and_cause(name):
    cases = {case["name"]: case for case in report("check", FOLDER / f"{name}.jsonl", *flags_for(name))["cases"]}
    for spec in read_lines(FOLDER / f"{name}.jsonl"):
        due = ["pass" if spec["note"].startswith("right") else "fail", *["inconclusive"] * (spec["name"] in BLURRED)]
        assert cases[spec["name"]]["verdict"] in due, spec["name"]
    assert {key: cases[key]["findings"][0].get("cause") for key in CAUSES[name]} == CAUSES[name]


@pytest.mark.parametrize(
    ("file", "name", "verdict"),
    [("transformer", "cross_entropy_whole_tiles_fp16", "fail"), ("layers", "logistic/from_output/bfloat16", "pass")],
)
def test_small_entries_are_judged_alike_for_any_values(file, name, verdict):
    specs = [{**spec_named(file, name), "name": f"draw {k}"} for k in range(12)]
    assert {case["verdict"] for case in report("check", *flags_for(file), spec=specs)["cases"]} == {verdict}


def test_a_pass_says_how_accurate_the_kernel_is():
    (case,) = report("check", *flags_for("transformer"), spec=spec_named("transformer", "rms_norm_bf16"))["cases"]
    assert 0 < case["resolution"] < 1
    assert "times that of the plain version, rms_norm_plain in bfloat16" in " ".join(case["notes"])


def test_without_a_reference_the_report_suggests_one():
    spec = spec_named("transformer", "rms_norm_bf16")
    del spec["reference"]
    (case,) = report("check", *flags_for("transformer"), spec=spec)["cases"]
    assert case["verdict"] == "inconclusive"
    assert '"reference"' in " ".join([case["reason"], *case.get("notes", [])])


@pytest.mark.parametrize("name", ["rms_norm_whole_blocks_fp16", "rms_norm_narrow_total_fp16"])
def test_a_script_shows_the_fault_beside_the_reference(name, tmp_path):
    spec, flags = spec_named("transformer", name), flags_for("transformer")
    finding = report("check", *flags, spec=spec)["cases"][0]["findings"][0]
    assert reproduces(run_script("torch", gradcheck("repro", *flags, spec=spec).stdout, tmp_path), finding)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize(
    ("keys", "verdict", "kind"),
    [
        ({"op": "square", "reference": "bare"}, "pass", []),
        ({"op": "halved", "reference": "bare"}, "fail", ["wrong_gradient"]),
        ({"op": "shifted", "reference": "square"}, "fail", ["wrong_forward"]),
        ({"op": "shifted", "surrogate": "square"}, "pass", []),
        ({"op": "rounded", "surrogate": "identity"}, "pass", []),
        ({"op": "rounded", "surrogate": "square"}, "fail", ["wrong_gradient"]),
    ],
)
def test_what_each_key_holds_an_op_to(keys, verdict, kind, dtype, squares):
    (case,) = report("check", *squares, spec={**keys, "inputs": {"x": {"shape": [6, 7], "dtype": dtype}}})["cases"]
    assert (case["verdict"], kinds(case)[:1]) == (verdict, kind)


def test_a_wrong_reference_is_reported_as_that(squares):
    spec = {"op": "shifted", "surrogate": "halved", "inputs": {"x": {"shape": [5], "dtype": "float16"}}}
    (case,) = report("check", *squares, spec=spec)["cases"]
    assert case["verdict"] == "inconclusive"
    assert "halved has a wrong gradient itself" in case["reason"]


def test_a_reference_that_is_no_op_is_refused(squares):
    done = gradcheck("check", *squares, spec={"op": "square", "reference": "plain", "inputs": {"x": [1.0]}})
    assert done.returncode == 2
    assert "reference" in done.stderr and "plain" in done.stderr
