"""`gradcheck watch`, on programs that know nothing of it."""

import json
import sys
from pathlib import Path

import pytest
from support import gradcheck, interpreter, must

PROGRAMS = Path(__file__).parent / "programs"


def watch(tmp_path, *arguments):
    done = gradcheck("watch", "--format", "json", "--output", tmp_path / "report.json", *arguments, cwd=PROGRAMS)
    return done, json.loads((tmp_path / "report.json").read_text())


def test_a_training_script_on_torch(tmp_path):
    command = [interpreter("torch"), "torch_train.py"]
    (tmp_path / "options.json").write_text('{"Doubled": {"overwrites": ["dy"]}}')
    done, report = watch(tmp_path, "--options", tmp_path / "options.json", "--", *command)
    assert done.returncode == 1
    assert done.stdout.startswith(must(*command, cwd=PROGRAMS))
    cases = {case["name"]: case for case in report["cases"]}
    assert {name: case["verdict"] for name, case in cases.items()} == {
        "Doubled(x=float32[5,4])": "pass",
        "Doubled(x=float32[8,4])": "pass",
        "RoundSTE(x=float32[4])": "fail",
        "Swish(x=float32[5,4],gain=float32[4])": "fail",
        "Swish(x=float32[8,4],gain=float32[4])": "fail",
        "Synced(x=float32[4])": "inconclusive",
        "cube(x=float32[5,4])": "pass",
        "cube(x=float32[8,4])": "pass",
    }
    swish = cases["Swish(x=float32[8,4],gain=float32[4])"]
    assert (swish["op"], swish["file"], swish["findings"][0]["input"]) == ("Swish", "torch_train.py", "gain")
    assert "averaged, not summed" in swish["findings"][0]["diagnosis"]
    assert "straight-through" in cases["RoundSTE(x=float32[4])"]["findings"][0]["diagnosis"]
    assert "collective is never replayed" in cases["Synced(x=float32[4])"]["reason"]


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_compiled_code_is_seen(tmp_path, framework):
    command = [interpreter(framework), f"{framework}_train.py"]
    done, report = watch(tmp_path, "--", *command)
    assert {case["op"]: case["verdict"] for case in report["cases"]} == {"sine": "pass", "square": "fail"}
    assert done.stdout.startswith(must(*command, cwd=PROGRAMS))


def test_a_baseline_holds_from_run_to_run(tmp_path):
    command = ["--baseline", tmp_path / "known.json", "--", interpreter("jax"), "jax_train.py"]
    watch(tmp_path, "--update-baseline", *command)
    assert watch(tmp_path, *command)[0].returncode == 0


def test_a_program_that_fails_or_has_no_custom_gradient(tmp_path):
    done, report = watch(tmp_path, "--", sys.executable, "-c", "raise SystemExit(7)")
    assert (done.returncode, report["errors"][0]["message"]) == (2, "the program exited with status 7")
    assert watch(tmp_path, "--", sys.executable, "-c", "pass")[0].returncode == 3
    assert "cannot run 'no-such-program'" in gradcheck("watch", "--", "no-such-program").stderr
