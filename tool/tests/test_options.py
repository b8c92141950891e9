"""One option has one name and meaning as a flag, in a spec and in an options file."""

import json

import pytest
from support import gradcheck, report

SPEC = {"op": "sin", "inputs": {"x": [1.0]}}
OPTIONS = {"tolerance": 1e-4, "accuracy": 1e-6, "order": 2, "skip": ["twice"], "ways": ["all", "vmap"]}


def read_options_file(folder, options):
    (folder / "options.json").write_text(json.dumps({"Op": options}))
    return gradcheck("watch", "--options", folder / "options.json", "--print-settings")


def test_a_spec_is_written_back_with_its_options():
    assert OPTIONS.items() <= json.loads(gradcheck("eval", spec={**SPEC, **OPTIONS}).stdout).items()


def test_an_options_file_takes_the_keys_of_a_spec_and_the_flags_of_a_verdict(tmp_path):
    options = {**OPTIONS, "dys": [None, {"shape": [3]}], "overwrites": "dy", "mode": "full", "timeout": 2.5}
    assert json.loads(read_options_file(tmp_path, options).stdout)["options"] == {"Op": options}


@pytest.mark.parametrize("options", [{"tolerance": 2}, {"tolerence": 0.1}, {"mode": "fast"}, {"target": "jax"}])
def test_an_options_file_is_refused_before_the_program_runs(tmp_path, options):
    done = read_options_file(tmp_path, options)
    assert done.returncode == 2
    assert f"options.json:1: Op.{next(iter(options))}" in done.stderr


def test_a_flag_that_can_change_a_verdict_is_in_the_runs_id_and_the_rerun_line():
    wrong = {**SPEC, "name": "wrong", "expect": {"output": [0.0]}}
    flags = ["--seed 3", "--ways vmap", "--skip twice", "--mode full", "--order 2", "--timeout 9", "--dtype float32"]
    reports = [report("check", *flag.split(), spec=wrong) for flag in flags]
    assert len({each["run"]["id"] for each in reports}) == len(flags)
    assert all(flag in each["cases"][0]["rerun"] for flag, each in zip(flags, reports))
    assert report("check", "--python", "p", spec=wrong)["run"]["id"] == report("check", spec=wrong)["run"]["id"]
