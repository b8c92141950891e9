"""Every case that ran is counted once, and no failure is lost on the way."""

import json
import random
from xml.etree import ElementTree

import pytest
from native import EXAMPLES, plugin
from support import gradcheck, on, report

# It logs each fault as it commits it, and the tool's end when it brings that about.
LOGGING = """import os, random, signal
LOG, FAULT, EVERY, STOP = {log!r}, {fault!r}, {every}, {stop}
if os.path.exists(LOG + ".broken"): raise ImportError("the install is broken")
calls = []
def note(path, word):
    with open(path, "a") as file: file.write(word + "\\n")
def op(x): return x * x
def op_vjp(dy, x):
    calls.append(1)
    note(LOG + ".calls", "")
    if os.path.getsize(LOG + ".calls") == STOP: os.kill(os.getppid(), signal.SIGINT)
    if FAULT == "none" or not ({{"at_one_size": x.size == 3, "wrong": len(calls) > EVERY}}.get(FAULT, len(calls) % EVERY == 0)): return {{"x": 2 * x * dy}}
    note(LOG, FAULT)
    if FAULT == "dies_for_good": note(LOG + ".broken", "")
    if FAULT.startswith("dies"): os.abort()
    if FAULT == "throws": raise RuntimeError("out of handles")
    return {{"x": 3 * x * dy + 1}}
"""
OPS = """import numpy as np
def double(x): return 2 * x
def double_vjp(dy, x): return {"x": 3 * dy}
def root(x): return np.sqrt(x - 9)
def root_vjp(dy, x): return {"x": dy / (2 * np.sqrt(x - 9))}
def picky(x, ids): raise ValueError("no such mode")
def typo(x, ids): return y[ids]
"""
FAMILY = {"name": "f", "op": "op", "dims": {"n": [1, 5]}, "inputs": {"x": {"shape": ["n"]}}}


def numpy_ops(folder):
    (folder / "ops.py").write_text(OPS)
    return on(f"numpy:{folder}/ops.py")


@pytest.mark.parametrize("seed", range(18))
def test_the_counts_add_up_and_a_logged_fault_is_never_green(tmp_path, seed):
    draw, log = random.Random(seed), tmp_path / "log"
    command = ["check", "fuzz", "audit"][seed % 3]
    fault = ["none", "at_one_size", "throws", "dies", "dies_for_good", "wrong"][seed // 3 % 6]
    stop = draw.choice([0, 0, draw.randint(1, 120)])
    (tmp_path / "ops.py").write_text(LOGGING.format(log=str(log), fault=fault, every=draw.randint(25, 60), stop=stop))
    runs = draw.randint(10, 16)
    flags = ["--runs", runs, "--seed", draw.randrange(99), "-j", draw.randint(1, 2)]
    for flag in [["--strict"], ["--skip", "twice"], ["--mode", "full"], ["--dtype", "float32"]]:
        flags += flag * (draw.random() < 0.3)
    if command != "check":
        flags += ["--skip", draw.choice(["scalar", "zeros", "layout"])]
    result = report(command, *on(f"numpy:{tmp_path}/ops.py"), *flags, spec=FAMILY, cwd=tmp_path)

    summary, was_stopped = result["summary"], result["run"]["interrupted"]
    total = sum(summary.values())
    assert total <= runs if was_stopped else total == runs == result["run"]["cases"]
    listed = [case["verdict"] for case in result["cases"]]
    for verdict in ("inconclusive", "unsupported"):
        explained = sum(reason["count"] for reason in result.get("reasons", []) if reason["verdict"] == verdict)
        assert summary[verdict] == explained + listed.count(verdict)
    assert (summary["fail"] > 0) == ("fail" in listed)
    if log.exists():
        assert result["exit"] != 0
        assert was_stopped or "fail" in listed
    else:
        assert "fail" not in listed


def test_a_skipped_class_takes_no_finding_away(tmp_path):
    spec = {"op": "double", "inputs": {"x": {"shape": [3, 2]}}}
    result = report("fuzz", *numpy_ops(tmp_path), "--runs", 8, "--skip", "scalar", spec=spec, cwd=tmp_path)
    assert (result["exit"], [case["call"] for case in result["cases"]]) == (1, ["double(x: float64[1])"])


def test_a_skipped_kind_is_counted_with_its_reason_in_every_format(tmp_path):
    run = ["fuzz", *numpy_ops(tmp_path), "--runs", 8, "--skip", "wrong_gradient", "--format"]
    for style in ["text", "json", "junit", "github"]:
        done = gradcheck(*run, style, spec={**FAMILY, "op": "double"}, cwd=tmp_path)
        assert "it fails with wrong_gradient, which --skip leaves out" in done.stdout


def test_a_green_fuzz_has_tests(tmp_path):
    xml = gradcheck("fuzz", "--op", "neg", "--runs", 20, "--format", "junit", cwd=tmp_path).stdout
    suite = ElementTree.fromstring(xml).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite[0][0].text) == ("1", "0", "20 cases")


def test_alike_inconclusive_cases_are_one_block(tmp_path):
    text = gradcheck("check", *numpy_ops(tmp_path), "--runs", 12, spec={**FAMILY, "op": "root"}).stdout
    assert (text.count(": inconclusive: "), "12 inconclusive" in text) == (1, True)


def test_one_unchecked_index_is_one_finding(tmp_path):
    source = (EXAMPLES / "gather_scatter.c").read_text().replace("return gradcheck_reject(", "gradcheck_reject(")
    (tmp_path / "k.c").write_text(source)
    flags = ["--op", "gather", "--runs", 300, *plugin(tmp_path, tmp_path / "k.c", timeout=20)]
    result = report("fuzz", *flags, cwd=tmp_path)
    assert (len(result["cases"]), result["summary"]["fail"] > 10) == (1, True)
    assert gradcheck("check", *flags, "--format", "github").stdout.count("::error") == 1


@pytest.mark.parametrize("command", ["check", "fuzz", "audit"])
@pytest.mark.parametrize(("flag", "name", "nearest"), [("--case", "sine_of_y", "sine"), ("--op", "cos", "sin")])
def test_each_filter_that_matches_nothing_is_an_error(tmp_path, command, flag, name, nearest):
    spec = {"name": "sine", "op": "sin", "inputs": {"x": [1.0]}}
    done = gradcheck(command, flag, nearest, flag, name, "--runs", 2, spec=spec, cwd=tmp_path)
    assert (done.returncode, f"{flag}: nothing matches '{name}'; did you mean '{nearest}'?" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", ["check", "fuzz", "audit"])
def test_an_op_that_nothing_has_is_an_error(tmp_path, command):
    specs = [{**FAMILY, "op": "sin"}, {"op": "sofmax", "inputs": {"x": [1.0]}}]
    done = gradcheck(command, "--runs", 2, spec=specs, cwd=tmp_path)
    assert (done.returncode, "has an op 'sofmax'; did you mean 'softmax'?" in done.stderr) == (2, True)


def test_empty_inputs_alone_verify_nothing():
    empty, filled = ({"op": "sin", "inputs": {"x": {"shape": [size]}}} for size in (0, 1))
    assert [report("check", spec=specs)["exit"] for specs in ([empty], [empty, filled])] == [3, 0]


@pytest.mark.parametrize(("op", "names"), [("picky", "x ids"), ("typo", "x ids"), ("picky", "x idz")])
def test_an_expected_error_is_not_met_by_a_slip(tmp_path, op, names):
    spec = {"op": op, "inputs": dict(zip(names.split(), [[1.0], [5]])), "expect": {"error": "index_out_of_range"}}
    assert gradcheck("check", *numpy_ops(tmp_path), spec=spec).returncode != 0


def test_merge_refuses_shards_whose_cases_differ_and_does_not_prune_by_a_filter(tmp_path):
    def write(name, value, *flags):
        spec = [{"name": case, "op": "sin", "inputs": {"x": [value]}} for case in "ab"]
        gradcheck("check", *flags, "--format", "json", "-o", tmp_path / name, spec=spec)
        return tmp_path / name

    done = gradcheck("merge", write("1.json", 1.0, "--shard", "1/2"), write("2.json", 2.0, "--shard", "2/2"))
    assert (done.returncode, "not shards of one run" in done.stderr) == (2, True)
    prune = ["--baseline", tmp_path / "known.json", "--update-baseline", "--prune-baseline"]
    assert gradcheck("merge", write("whole.json", 1.0), *prune).returncode == 0
    assert gradcheck("merge", write("part.json", 1.0, "--case", "a"), *prune).returncode == 2
    assert json.loads(prune[1].read_text())["verified"] == ["a", "b"]
