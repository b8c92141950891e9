"""Index faults that `fuzz` and the harness find with no hint from the spec."""

import json
import re

import pytest
from native import EXAMPLES, fuzz_linked, plugin, repro_fails_only_with_the_fault
from support import gradcheck, kinds, on, report, reproduces, run_script

OPS = """import numpy as np
def _scatter(dy, x, flat):
    dx = np.zeros(x.size)
    np.add.at(dx, flat, dy)
    return {"x": dx.reshape(x.shape)}
def _rows(x): return np.arange(len(x)) * x.shape[1]
def _inside(x, ids): return (ids >= 0) & (ids < x.shape[1])
def _clip(x, ids): return _rows(x) + np.clip(ids.astype(int), 0, x.shape[1] - 1)
def flat(x, ids): return x.ravel()[_rows(x) + ids]
def flat_vjp(dy, x, ids): return _scatter(dy, x, _rows(x) + ids)
def clamps(x, ids): return x.ravel()[_clip(x, ids)]
def clamps_vjp(dy, x, ids): return _scatter(dy, x, _clip(x, ids))
def wraps(x, ids): return x.ravel()[_rows(x) + ids % x.shape[1]]
def wraps_vjp(dy, x, ids): return _scatter(dy, x, _rows(x) + ids % x.shape[1])
def drops(x, ids): return clamps(x, ids) * _inside(x, ids)
def drops_vjp(dy, x, ids): return clamps_vjp(dy * _inside(x, ids), x, ids)
def best(x, ids): return np.max(np.where(_inside(x, ids), clamps(x, ids), -9.0))
def best_vjp(dy, x, ids):
    picked = np.where(_inside(x, ids), clamps(x, ids), -9.0)
    return drops_vjp(dy * (picked == picked.max()) / np.sum(picked == picked.max()), x, ids)
def padded(x, ids): return clamps(x, ids) * (ids != -100)
def padded_vjp(dy, x, ids): return clamps_vjp(dy, x, ids)
def signed(x, ids): return clamps(x, ids)
def signed_vjp(dy, x, ids): return clamps_vjp(dy, x, ids.astype(np.int8))
def sums(x, ends): return np.array([x[a:b].sum() for a, b in zip(np.clip(ends, 0, len(x)), np.clip(ends[1:], 0, len(x)))])
def sums_vjp(dy, x, ends): return {"x": dy[np.clip(np.searchsorted(ends, np.arange(len(x)), "right") - 1, 0, len(dy) - 1)]}
def sinc(x): return np.where(abs(x) < 1e-3, 1 - x * x / 6, np.sin(x) / np.where(x == 0, 1, x))
def sinc_vjp(dy, x): return {"x": dy * np.where(abs(x) < 1e-3, x / 3, (np.cos(x) - sinc(x)) / np.where(x == 0, 1, x))}
"""


def numpy_ops(folder):
    (folder / "ops.py").write_text(OPS)
    return on(f"numpy:{folder}/ops.py")


def picking(op, **keys):
    inputs = {"x": {"shape": ["n", "c"]}, "ids": {"shape": ["n"], "index_into": "c", **keys}}
    return {"name": op, "op": op, "dims": {"n": [1, 5], "c": [1, 300 if "dtype" in keys else 6]}, "inputs": inputs}


def found(folder, spec, runs=90):
    return report("fuzz", *numpy_ops(folder), "--runs", runs, spec=spec, cwd=folder)


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (picking("flat"), "accepted_bad_index"),
        (picking("padded"), "wrong_gradient"),
        (picking("signed", dtype="uint8", on_bad_index="undefined"), "wrong_gradient"),
        (picking("clamps", on_bad_index="raise"), "accepted_bad_index"),
        (picking("clamps", on_bad_index=["wrap", "drop"]), "accepted_bad_index"),
        ({"op": "sinc", "inputs": {"x": {"shape": ["n"]}}}, "wrong_gradient"),
    ],
)
def test_fuzz_finds_the_fault_and_its_script_shows_it(tmp_path, spec, kind):
    case = found(tmp_path, spec)["cases"][0]
    assert kinds(case) == [kind]
    script = gradcheck("repro", tmp_path / case["file"], *numpy_ops(tmp_path)).stdout
    assert reproduces(run_script("numpy", script, tmp_path), case["findings"][0])


def test_an_op_may_wrap_clamp_or_drop_and_is_held_to_what_it_promises(tmp_path):
    specs = [picking(op) for op in ("wraps", "clamps", "drops", "best")]
    specs += [picking(op, on_bad_index=op[:-1]) for op in ("wraps", "clamps", "drops")]
    specs += [picking("best", on_bad_index="drop"), picking("flat", on_bad_index="undefined")]
    specs += [picking("clamps", dtype=dtype) for dtype in ("int8", "uint8", "int16", "uint32")]
    result = found(tmp_path, specs, runs=40 * len(specs))
    assert (result["exit"], result["cases"], result["bad_indices"]["refused"]) == (0, [], 0)
    assert result["bad_indices"]["accepted"] > 100


def test_offsets_may_leave_rows_out_but_the_gradient_must_follow(tmp_path):
    spec = {"op": "sums", "inputs": {"x": {"shape": [4]}, "ends": {"data": [1, 2, 4], "offsets_into": 4}}}
    assert kinds(report("check", *numpy_ops(tmp_path), spec=spec)["cases"][0]) == ["wrong_gradient"]


@pytest.mark.parametrize("kernel", ["best_expert", "row_offset"])
def test_a_nan_that_becomes_an_index_and_an_offset_past_32_bits(tmp_path, kernel):
    source, family = EXAMPLES / f"{kernel}.c", EXAMPLES / f"{kernel}.json"
    run = ["fuzz", family, "--runs", 120, "--seed", 1, "--findings"]
    right = report(*run, tmp_path / "none", *plugin(tmp_path, "-O1", source, timeout=20))
    assert (right["exit"], "notes" in right) == (0, kernel == "row_offset")
    flags = plugin(tmp_path, "-O1", "-fwrapv", "-DFAULT", source, timeout=20)
    (case,) = report(*run, tmp_path / "found", *flags)["cases"]
    assert kinds(case) == kinds(report("check", case["file"], *flags)["cases"][0]) == ["crash"]
    assert repro_fails_only_with_the_fault(tmp_path, case["file"], flags, source, "-DFAULT", "-DRIGHT")
    assert fuzz_linked(tmp_path, source, "-DFAULT", family).returncode != 0
    (saved,) = tmp_path.glob("*/crash-*.json")
    assert report("check", saved, *flags)["exit"] == 1


def test_a_kernel_that_writes_its_whole_gradient_is_not_given_a_far_table(tmp_path):
    clearing = (
        "  if (backward) memset(call->grads[TABLE].data, 0, in[TABLE].size * sizeof(double));\n  const int32_t width"
    )
    source = (EXAMPLES / "row_offset.c").read_text().replace("  const int32_t width", clearing)
    (tmp_path / "k.c").write_text(source.replace("GRADCHECK_ADDS_GRADIENTS", "0"))
    flags = plugin(tmp_path, "-O1", tmp_path / "k.c", timeout=20)
    result = report("fuzz", EXAMPLES / "row_offset.json", "--runs", 9, *flags, cwd=tmp_path)
    assert (result["exit"], "in the forward pass alone" in result["reasons"][0]["reason"]) == (0, True)


def test_a_nan_inside_a_declared_range_is_a_finding(tmp_path):
    flags = plugin(tmp_path, "-Wno-missing-field-initializers", EXAMPLES / "small_kernels.c", timeout=20)
    declared = {"op": "logistic", "inputs": {"x": {"data": [1.0, 800.0], "range": [-1000, 1000]}}}
    cases = report("check", *flags, spec=[declared, {"op": "logistic", "inputs": {"x": [1.0, 800.0]}}])["cases"]
    assert (kinds(cases[0]), cases[1]["verdict"] == "fail") == (["wrong_forward"], False)
    assert "x[1] = 800" in cases[0]["findings"][0]["message"]


def test_a_float64_build_is_the_oracle_of_a_float32_kernel(tmp_path):
    source = (EXAMPLES / "small_kernels.c").read_text().replace("#define REAL double", "#define REAL float")
    (tmp_path / "wide").mkdir()
    spec = {"op": "row_norm", "dims": {"R": [1, 4], "C": [4, 8]}, "inputs": {"x": {"shape": ["R", "C"]}}}
    for text, verdict in [(source, "pass"), (source.replace("= scale * (dy", "= 1.001 * scale * (dy"), "fail")]:
        (tmp_path / "k.c").write_text(text)
        words = ["-Wno-missing-field-initializers", tmp_path / "k.c"]
        plugin(tmp_path / "wide", "-DGRADCHECK_WIDE", "-include", "gradcheck_plugin.h", *words)
        result = report(
            "check", "--runs", 12, "--wide", tmp_path / "wide/k.so", *plugin(tmp_path, *words, timeout=20), spec=spec
        )
        assert {(case["verdict"], case["dtype"]) for case in result["cases"]} == {(verdict, "float32")}


def test_a_kernel_that_writes_every_gradient_is_told_so_and_can_say_so(tmp_path):
    source = re.sub(r"if \(d[ab]\) ", "", (EXAMPLES / "small_kernels.c").read_text())
    trait = 'static const gradcheck_traits traits[] = {{"product", GRADCHECK_WRITES_ALL_GRADIENTS}};\nGRADCHECK_TRAITS(traits)\n'
    for text, code in [(source, 1), (source + trait, 0)]:
        (tmp_path / "k.c").write_text(text)
        flags = plugin(tmp_path, "-Wno-missing-field-initializers", tmp_path / "k.c", timeout=20)
        done = gradcheck("check", EXAMPLES / "small_kernels.jsonl", "--case", "product", "--runs", 3, *flags)
        assert (done.returncode, "it used a null pointer" in done.stdout) == (code, bool(code))


def test_the_harness_can_look_for_crashes_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCHECK_OPS", "logistic")
    run = [tmp_path, EXAMPLES / "small_kernels.c", "", EXAMPLES / "small_kernels.jsonl", 2000]
    assert "is NaN for inputs that the spec's range" in fuzz_linked(*run).stderr
    monkeypatch.setenv("GRADCHECK_CRASHES_ONLY", "1")
    assert "Done 2000 runs" in fuzz_linked(*run).stderr


def test_too_many_cases_are_refused_before_any_is_made():
    sweep = {f"attrs.{key}": list(range(100)) for key in "abc"}
    result = report(
        "check", spec="\n".join(json.dumps({"op": "neg", "inputs": {"x": 1.0}, "sweep": sweep}) for _ in range(6))
    )
    assert (result["exit"], result["run"]["cases"]) == (2, 0)
    assert "over the limit of 5000000 cases" in result["errors"][0]["message"]
