"""Failures that need an earlier call, or that nothing brings back."""

import json
import shlex
from pathlib import Path

import pytest
from native import INCLUDE, fuzz_linked, plugin
from support import PROGRAM, gradcheck, kinds, must, on, report, run_script, shell

SOURCE = Path(__file__).with_name("stateful.c")
KINDS = {"stale": "wrong_gradient", "brittle": "crash", "leaky": "gradient_throws"}
NUMPY = """import os
cache, calls = {}, []
def stale(x): return x / x.size
def stale_vjp(dy, x): return {"x": dy * cache.setdefault("factor", 1 / x.size)}
def brittle(x): return x / x.size
def brittle_vjp(dy, x):
    calls.append(1)
    if len(calls) % 50 == 0: os.abort()
    return {"x": dy / x.size}
"""
TFJS = """const tf = require('@tensorflow/tfjs');
let factor;
exports.stale = ({x}) => tf.customGrad((x) => ({value: x.div(x.size), gradFunc: (dy) => dy.mul(factor ??= 1 / x.size)}))(x);
"""


def family(folder, op):
    path = folder / f"{op}.json"
    path.write_text(json.dumps({"name": op, "op": op, "dims": {"n": [1, 50]}, "inputs": {"x": {"shape": ["n"]}}}))
    return path


def failures(result):
    return [case for case in result["cases"] if case["verdict"] == "fail"]


def fails_again(case):
    return shell(PROGRAM, *shlex.split(case["rerun"])[1:]).returncode == 1


def c_repro_fails(folder, spec, flags):
    (folder / "repro.c").write_text(gradcheck("repro", spec, *flags).stdout)
    must("cc", "-I", INCLUDE, SOURCE, folder / "repro.c", "-lm", "-o", folder / "repro")
    return shell(folder / "repro").returncode != 0


@pytest.mark.parametrize("op", KINDS)
def test_check_and_fuzz_name_the_cases_that_must_run_first(tmp_path, op):
    flags = [*plugin(tmp_path, SOURCE, timeout=20), "-j", 1]
    checked = report("check", family(tmp_path, op), "--runs", 36 if op == "leaky" else 8, *flags)
    fuzzed = report("fuzz", family(tmp_path, op), "--runs", 40, "--findings", tmp_path / "found", *flags)
    assert (checked["exit"], fuzzed["exit"], len(fuzzed["cases"]), sum(fuzzed["summary"].values())) == (1, 1, 1, 40)
    for case in [failures(checked)[0], fuzzed["cases"][0]]:
        after = case["findings"][0]["after"]
        assert set(kinds(case)) == {KINDS[op]}
        assert len(after) == 1 if op == "stale" else len(after) > 1
        assert fails_again(case)
    assert c_repro_fails(tmp_path, fuzzed["cases"][0]["file"], flags)


def test_a_right_kernel_that_keeps_state_passes(tmp_path):
    spec, flags = family(tmp_path, "cached"), plugin(tmp_path, SOURCE, timeout=20)
    assert report("check", spec, "--strict", *flags)["exit"] == 0
    assert report("fuzz", spec, "--runs", 100, "--findings", tmp_path / "found", *flags)["exit"] == 0
    assert "Done 2000 runs" in fuzz_linked(tmp_path, SOURCE, specs=spec, runs=2000).stderr


@pytest.mark.parametrize("op", ["stale", "brittle"])
def test_the_harness_saves_the_inputs_that_came_first_even_where_the_path_has_a_space(tmp_path, op):
    folder = tmp_path / "my work"
    assert fuzz_linked(folder, SOURCE, specs=family(tmp_path, op)).returncode != 0
    (spec,) = folder.glob("*/crash-*.json")
    flags = plugin(tmp_path, SOURCE, timeout=20)
    assert json.loads(spec.read_text())["after"]
    assert kinds(report("check", spec, *flags)["cases"][0]) == [KINDS[op]]
    assert c_repro_fails(tmp_path, spec, flags)
    assert shell(
        spec.parent / "harness", spec.with_suffix(""), env={"GRADCHECK_SPECS": tmp_path / f"{op}.json"}
    ).returncode


@pytest.mark.parametrize("command", ["check", "fuzz"])
@pytest.mark.parametrize(("op", "verdict"), [("crashes_once", "fail"), ("killed_once", "inconclusive")])
def test_what_nothing_brings_back_is_never_a_pass(tmp_path, monkeypatch, command, op, verdict):
    monkeypatch.setenv("ONCE", str(tmp_path / "once"))
    (tmp_path / "once").touch()
    result = report(
        command, family(tmp_path, op), "--runs", 12, "-j", 1, *plugin(tmp_path, SOURCE, timeout=20), cwd=tmp_path
    )
    assert (result["summary"]["pass"], result["summary"][verdict]) == (11, 1)
    assert [case["findings"][0]["repeated"] for case in failures(result)] == [False] * (verdict == "fail")
    assert result["exit"] == (verdict == "fail")


@pytest.mark.parametrize(("target", "op"), [("numpy", "stale"), ("numpy", "brittle"), ("tfjs", "stale")])
def test_an_op_in_a_users_file_is_replayed_in_one_process(tmp_path, target, op):
    path = tmp_path / ("ops.js" if target == "tfjs" else "ops.py")
    path.write_text(TFJS if target == "tfjs" else NUMPY)
    flags = on(f"{target}:{path}")
    (found,) = report("fuzz", family(tmp_path, op), "--runs", 16, "--findings", tmp_path / "found", *flags)["cases"]
    assert found["findings"][0]["after"]
    assert fails_again(found)
    done = run_script(target, gradcheck("repro", found["file"], *flags).stdout, tmp_path)
    assert (done.returncode, done.stderr) == (-6 if op == "brittle" else 1, "" if target == "numpy" else done.stderr)
    assert "expected:" in done.stdout
    if op == "stale":
        assert "got:" in done.stdout
        assert fails_again(failures(report("check", family(tmp_path, op), "--runs", 2, *flags))[0])
