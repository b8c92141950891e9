import json
import os
import pty
import resource
import shlex
import subprocess

import jsonschema
import numpy as np
import pytest
from support import PROGRAM, ROOT, gradcheck, must, report, shell

RIGHT = {"name": "right", "op": "neg", "inputs": {"x": [1.0]}}
WRONG = {"name": "it's wrong*", "op": "neg", "inputs": {"x": [1.0]}, "dy": [1], "expect": {"grads": {"x": [1]}}}
BAD = {"op": "gather", "inputs": {"x": [1.0], "indices": [1]}}
UNKNOWN = {"op": "gatherr", "inputs": {"x": [1.0]}}
DOUBTFUL = {**RIGHT, "name": "doubtful", "wrt": []}


@pytest.mark.parametrize(
    ("specs", "flags", "code"),
    [
        ([RIGHT, UNKNOWN], [], 2),
        ([RIGHT, DOUBTFUL], [], 0),
        ([RIGHT, DOUBTFUL], ["--strict"], 1),
        ([RIGHT, WRONG], [], 1),
        ([WRONG, BAD], [], 2),
        ([DOUBTFUL], [], 3),
        ([], [], 3),
        ([], ["--shard", "1/2"], 3),
        ([RIGHT], ["--shard", "1/1000"], 0),
        ([RIGHT], ["--shard", "0/2"], 2),
        ([RIGHT], ["--seed", "-1"], 2),
        ([RIGHT], ["--target", "troch"], 2),
        ([RIGHT], ["--device", "cuda"], 2),
        ([RIGHT], ["--baseline", "no-such-file"], 2),
    ],
)
def test_exit_codes(specs, flags, code):
    assert gradcheck("check", *flags, spec=specs).returncode == code


def test_the_corpora_pass_in_both_modes_and_orders():
    paths = [ROOT / "corpora" / name for name in ("examples", "regressions")]
    must(PROGRAM, "check", *paths)
    must(PROGRAM, "check", *paths, "--strict", "--mode", "full", "--order", "2")


@pytest.mark.parametrize("folder", sorted(ROOT.glob("corpora/*/")), ids=lambda folder: folder.name)
def test_each_folder_of_the_corpora_runs_as_it_is(folder):
    found = report("check", folder)
    is_for_torch_or_libfuzzer = folder.name in ("precision", "seeds")
    assert (found["exit"], found["errors"], found["summary"]["fail"]) == (3 if is_for_torch_or_libfuzzer else 0, [], 0)


def test_a_bad_spec_is_reported_beside_the_other_cases():
    result = report("check", spec="\n".join(map(json.dumps, [RIGHT, BAD, WRONG])))
    assert [case["verdict"] for case in result["cases"]] == ["pass", "fail"]
    assert [(error["line"], "index_out_of_range" in error["message"]) for error in result["errors"]] == [(2, True)]


def test_a_failure_reads_like_a_diagnostic_and_its_command_reruns_it(tmp_path):
    path = tmp_path / "my specs" / "ü.jsonl"
    path.parent.mkdir()
    path.write_text("\n".join(map(json.dumps, [{**RIGHT, "name": "it's wrong too"}, WRONG])))
    lines = gradcheck("check", tmp_path, env={**os.environ, "LC_ALL": "de_DE.UTF-8"}).stdout.splitlines()
    assert lines[0] == f"{path}:2: fail: wrong gradient of neg with respect to x [wrong_gradient]"
    fields = dict(line.split(None, 1) for line in lines if line.startswith("  "))
    assert (fields["entry"], fields["got"]) == ("dx[0]", "-1")
    assert report(*shlex.split(fields["rerun"])[1:])["summary"] == {
        "pass": 0,
        "fail": 1,
        "inconclusive": 0,
        "unsupported": 0,
    }


def test_output_does_not_depend_on_the_number_of_threads():
    large = {"op": "softmax", "inputs": {"x": {"shape": [700, 300]}}}
    for arguments, spec in [(["--op", "*", "--runs", 5], None), ([], large)]:
        assert (
            len({gradcheck("check", *arguments, "--format", "json", "-j", j, spec=spec).stdout for j in (1, 2, 7)}) == 1
        )


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal_only(environment, coloured):
    reader, writer = pty.openpty()
    gradcheck("check", spec=WRONG, stdout=writer, env={"TERM": "xterm", **environment})
    assert (b"\x1b[" in os.read(reader, 4096)) == coloured
    os.close(reader)
    os.close(writer)
    assert "\x1b" not in gradcheck("check", spec=WRONG).stdout


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_eval_prints_specs_that_pass_and_fit_the_schema(dtype):
    printed = gradcheck("eval", "--op", "*", "--runs", 3, "--dtype", dtype).stdout
    assert gradcheck("check", "--strict", spec=printed).returncode == 0
    jsonschema.validate(json.loads(printed)[:60], json.loads((ROOT / "tool/share/spec.schema.json").read_text()))


def test_the_schema_accepts_the_examples_and_refuses_a_misspelt_key():
    schema = json.loads((ROOT / "tool/share/spec.schema.json").read_text())
    for path in [*ROOT.glob("corpora/examples/*.json"), *ROOT.glob("corpora/regressions/*.json")]:
        jsonschema.validate(json.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**RIGHT, "atrs": {}}, schema)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", ">f4", "<f2", ">i2", "u1", "<i8"])
@pytest.mark.parametrize(("order", "version"), [("C", (1, 0)), ("F", (2, 0)), ("F", (3, 0))])
def test_npy_files(tmp_path, dtype, order, version):
    with open(tmp_path / "w.npy", "wb") as file:
        np.lib.format.write_array(file, np.arange(24).reshape(2, 3, 4).astype(dtype, order=order), version)
    (tmp_path / "s.json").write_text(json.dumps({"op": "neg", "inputs": {"x": {"file": "w.npy"}}}))
    x = json.loads(must(PROGRAM, "eval", tmp_path / "s.json"))["inputs"]["x"]
    assert (x["shape"], x["data"]) == ([2, 3, 4], list(range(24)))


def test_an_object_array_is_refused(tmp_path):
    np.save(tmp_path / "w.npy", np.array([{}], dtype=object))
    done = gradcheck("check", spec={"op": "neg", "inputs": {"x": {"file": "w.npy"}}}, cwd=tmp_path)
    assert done.returncode == 2
    assert "object arrays" in done.stderr


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"op": "neg", "inputs": {"x": {"shape": [1000000, 1000000]}}}, "limit of 100000000 elements"),
        ({"op": "neg", "inputs": {"x": {"shape": [1] * 17}}}, "rank is over the limit of 16"),
        ("[" * 1000000, "depth limit of 64"),
        ({**RIGHT, "sweep": {f"attrs.{name}": list(range(1000)) for name in "abc"}}, "limit of 1000000 cases"),
        ({"inputs": {"x": 1}, "graph": [{"op": "neg"}] * 1001}, "limit of 1000 nodes"),
    ],
    ids=["elements", "rank", "nesting", "sweep", "graph"],
)
def test_limits_are_named_under_a_memory_cap(spec, words):
    done = gradcheck("check", spec=spec, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)))
    assert done.returncode == 2
    assert words in done.stderr


def test_the_limits_on_files_and_elements(tmp_path):
    with open(tmp_path / "big.json", "wb") as file:
        file.truncate(1 << 30)
    assert "size limit of 256 MiB" in gradcheck("check", tmp_path).stderr
    spec = {"op": "neg", "inputs": {"x": {"shape": [100]}}}
    assert [gradcheck("check", "--max-elements", limit, spec=spec).returncode for limit in (99, 1000)] == [2, 0]


def test_a_spec_cannot_choose_the_target():
    assert "unknown key" in gradcheck("check", spec={**RIGHT, "target": "exec:false"}).stderr


@pytest.mark.parametrize("command", ["check", "eval", "fuzz", "shrink", "repro", "ops", "merge", "watch"])
def test_help_has_examples(command):
    assert f"Examples:\n  gradcheck {command} " in must(PROGRAM, command, "--help")


def test_completion():
    script = f'source "{ROOT}/tool/share/gradcheck.bash"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _gradcheck; echo "${{COMPREPLY[@]}}"'
    assert must("bash", "-c", script, "-", PROGRAM, "check", "--sh") == "--shard\n"
    assert must("bash", "-c", script, "-", PROGRAM, "check", "--op", "gath") == "gather gather_nd\n"


def test_a_closed_pipe_is_an_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = shell(PROGRAM, "ops", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, "Broken pipe" in done.stderr) == (2, True)
