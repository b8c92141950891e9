"""No command loses a user's file, or a line of one."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import gradcheck, report

SPEC = {"name": "a", "op": "neg", "inputs": {"x": [1.0]}}
FAILING = {**SPEC, "dy": [1], "expect": {"grads": {"x": [1]}}}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "specs").mkdir()
    np.save(tmp_path / "specs/x.npy", np.ones(2))
    np.save(tmp_path / "swept.npy", np.ones(3))
    spec = {"op": "neg", "inputs": {"x": {"file": "x.npy"}}}
    (tmp_path / "specs/a.json").write_text(json.dumps([spec, {**spec, "sweep": {"inputs.x.file": ["../swept.npy"]}}]))
    (tmp_path / "specs/broken.json").write_text("{")
    (tmp_path / "ops.py").write_text("import neighbour")
    for name in ("neighbour.py", "kernels.so", "worker.py"):
        (tmp_path / name).write_text("# mine")
    (tmp_path / "link.json").symlink_to("specs/a.json")
    os.link(tmp_path / "specs/a.json", tmp_path / "hard.json")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "output", "target"),
    [
        *[(command, "specs/a.json", "builtin") for command in ("check", "eval", "fuzz", "shrink", "repro")],
        *[
            ("check", file, "builtin")
            for file in ("specs/broken.json", "specs/x.npy", "swept.npy", "link.json", "hard.json")
        ],
        ("check", "ops.py", "numpy:ops.py"),
        ("check", "neighbour.py", "numpy:ops.py"),
        ("check", "kernels.so", "plugin:./kernels.so"),
        ("check", "worker.py", "exec:cd . && python3 'worker.py'"),
    ],
)
def test_output_never_replaces_what_the_run_reads(project, command, output, target):
    before = (project / output).read_bytes()
    done = gradcheck(command, "specs", "--output", output, "--target", target, "--python", sys.executable, cwd=project)
    assert (done.returncode, "would overwrite an input" in done.stderr, done.stdout) == (2, True, "")
    assert (project / output).read_bytes() == before


def test_a_report_among_the_specs_may_be_replaced(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(SPEC))
    for _ in range(2):
        assert gradcheck("check", tmp_path, "--format", "json", "--output", tmp_path / "report.json").returncode == 0


def test_output_to_dev_stdout_appends(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with open(log, "a") as stream:
        gradcheck(
            "check", "--format", "json", "--output", "/dev/stdout", spec=SPEC, stdout=stream, stderr=subprocess.PIPE
        )
    earlier, rest = log.read_text().split("\n", 1)
    assert (earlier, json.loads(rest)["summary"]["pass"]) == ("earlier", 1)


@pytest.mark.parametrize("flags", [["--findings", "/proc/none/found"], ["--output", "/proc/none"]])
def test_a_place_that_cannot_be_written_is_refused_before_fuzzing(tmp_path, flags):
    done = gradcheck("fuzz", "--time", 100, *flags, cwd=tmp_path, timeout=50)
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)


@pytest.fixture
def baseline(tmp_path):
    path = tmp_path / "known.json"
    gradcheck("check", "--baseline", path, "--update-baseline", spec=FAILING)
    path.write_text(path.read_text().replace('"reason": ""', '"reason": "reported"'))
    return path


@pytest.mark.parametrize("specs", [[], [{**SPEC, "wrt": []}]])
def test_an_update_keeps_a_failure_that_was_not_checked(baseline, specs):
    before = baseline.read_text()
    gradcheck("check", "--baseline", baseline, "--update-baseline", "--prune-baseline", spec=specs)
    assert baseline.read_text() == before
    assert gradcheck("check", "--baseline", baseline, spec=[*specs, {**SPEC, "name": "b"}]).returncode == 0


def test_a_baseline_matches_a_sweep_in_any_order_of_its_keys(tmp_path):
    axes = [("inputs.x", [[1.0, 2.0], [3.0, 4.0]]), ("dy", [[1, 1], [1, 2]]), ("note", ["a,b->c"])]
    spec = {**FAILING, "name": "n[0]", "expect": {"grads": {"x": [-1, -1]}}}
    flags = ["--baseline", tmp_path / "known.json"]
    gradcheck("check", *flags, "--update-baseline", spec={**spec, "sweep": dict(axes)})
    before = flags[1].read_text()
    reordered = {**spec, "sweep": dict(reversed(axes))}
    result = report("check", *flags, spec=reordered)
    assert (result["exit"], [case.get("baseline") for case in result["cases"]]) == (0, [None, None, "known", "known"])
    gradcheck("check", *flags, "--update-baseline", "--prune-baseline", spec=reordered)
    assert flags[1].read_text() == before


def test_a_npy_header_may_hold_any_white_space(tmp_path):
    header = b"{'descr':\t'<f8',\n'fortran_order':\tTrue, 'shape':\t(2,\t3)}".ljust(117) + b"\n"
    (tmp_path / "w.npy").write_bytes(b"\x93NUMPY\x01\x00\x76\x00" + header + np.arange(6.0).tobytes())
    printed = gradcheck("eval", spec={"op": "neg", "inputs": {"x": {"file": "w.npy"}}}, cwd=tmp_path).stdout
    assert json.loads(printed)["inputs"]["x"]["data"] == np.load(tmp_path / "w.npy").flatten().tolist()
