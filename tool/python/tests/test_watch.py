"""`gradcheck watch`, on programs that know nothing of it."""

import json
import re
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


def test_options_and_ops_that_take_a_module(tmp_path):
    options = {
        "Rough": {"tolerance": 1e-3},
        "Scored": {"dys": [{"shape": [3]}, None]},
        "Floor": {"surrogate": "ramp"},
        "Ceiling": {"surrogate": "plain.py:same"},
        "Hopeless": {"leave_out": True},
        "Adjont": {"order": 2},
    }
    (tmp_path / "options.json").write_text(json.dumps(options))
    (tmp_path / "plain.py").write_text("def same(x):\n    return x\n")
    command = ["--timeout", 2, "--options", tmp_path / "options.json", "--", interpreter("torch"), "torch_layers.py"]
    done, report = watch(tmp_path, *command)
    assert {
        case["op"]: [finding["kind"] for finding in case["findings"]] or case["verdict"] for case in report["cases"]
    } == {
        **dict.fromkeys(["Adjoint", "Rough", "Scored", "Floor", "Ceiling"], "pass"),
        "DoubledAdjoint": ["wrong_gradient"],
        "Stitch": "inconclusive",
        "Hanging": ["timeout"],
    }
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "['prim::PythonOp']")
    assert re.search("no op named 'Adjont' was seen.*Adjoint", done.stderr)
    assert "'Hopeless' is left out" in done.stderr


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", "inconclusive"),
        ("ctypes.string_at(0)", ["crash"]),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]), ctypes.PyDLL(None).pause()", ["timeout"]),
    ],
)
def test_only_an_end_that_the_op_causes_is_a_finding(tmp_path, ending, expected):
    (tmp_path / "train.py").write_text(f"""
import ctypes, multiprocessing, os, signal, torch

class Ending(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, dy: ({ending}))

worker = multiprocessing.get_context("fork").Process(target=lambda: Ending.apply(torch.ones(2, requires_grad=True)))
torch.ones(1, requires_grad=True).backward(torch.ones(1))
worker.start()
worker.join()
""")
    case = watch(tmp_path, "--timeout", 1, "--", interpreter("torch"), tmp_path / "train.py")[1]["cases"][0]
    assert ([finding["kind"] for finding in case["findings"]] or case["verdict"]) == expected


def test_what_a_rule_ignores_counts_only_if_the_program_differentiates_it(tmp_path):
    (tmp_path / "options.json").write_text('{"*": {"tolerance": 1e-3}}')
    report = watch(tmp_path, "--options", tmp_path / "options.json", "--", interpreter("jax"), "jax_solvers.py")[1]
    cases = {case["op"]: case for case in report["cases"]}
    assert (cases["unused"]["verdict"], cases["used"]["verdict"]) == ("pass", "fail")
    assert cases["unused"]["notes"][0].endswith("guess, output 1")


def test_a_baseline_holds_from_run_to_run(tmp_path):
    command = ["--baseline", tmp_path / "known.json", "--", interpreter("jax"), "jax_train.py"]
    watch(tmp_path, "--update-baseline", *command)
    assert watch(tmp_path, *command)[0].returncode == 0


def test_a_program_that_fails_or_has_no_custom_gradient(tmp_path):
    done, report = watch(tmp_path, "--", sys.executable, "-c", "raise SystemExit(7)")
    assert (done.returncode, report["errors"][0]["message"]) == (2, "the program exited with status 7")
    assert done.stdout.endswith(", 1 error\n")
    assert watch(tmp_path, "--", sys.executable, "-c", "pass")[0].returncode == 3
    assert "cannot run 'no-such-program'" in gradcheck("watch", "--", "no-such-program").stderr


def test_a_step_is_checked_and_the_program_computes_what_it_did(tmp_path):
    command = [interpreter("torch"), "torch_loop.py"]
    done, report = watch(tmp_path, "--step", 2, "--", *command)
    assert [(case["op"], case["verdict"]) for case in report["cases"]] == [("step", "pass")]
    assert (done.returncode, done.stdout.startswith(must(*command, cwd=PROGRAMS))) == (0, True)
    done, report = watch(tmp_path, "--step", 5, "--", *command)
    assert (done.returncode, "ended before step 5" in report["errors"][0]["message"]) == (2, True)


def test_ranks_under_torchrun_give_one_report(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = [
        interpreter("torch"),
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done, report = watch(tmp_path, "--step", 2, "--", *launch, "torch_loop.py", "forgetful")
    (case,) = report["cases"]
    assert (done.returncode, case["findings"][0]["ranks"]) == (1, [0, 1])
    assert "zero_grad" in case["findings"][0]["diagnosis"]
