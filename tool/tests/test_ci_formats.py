"""What GitHub and GitLab make of the reports."""

import json
from xml.etree import ElementTree

from support import gradcheck


def failing(name, op="neg"):
    return {"name": name, "op": op, "inputs": {"x": [1.0]}, "dy": [1], "expect": {"grads": {"x": [7]}}}


def test_github_gets_one_annotation_for_a_fault_and_a_count_of_those_it_will_not_show():
    ops = "exp sin cos tanh abs sqrt square log relu sigmoid".split()
    specs = [*[failing(f"neg-{k}") for k in range(12)], *[failing(op, op) for op in ops]]
    lines = gradcheck("check", "--format", "github", spec=specs).stdout.splitlines()
    assert [line.split("::")[1].split(" ")[-1] for line in lines[:11]] == ["neg-0", *ops]
    assert ("11 more cases are like it" in lines[0], "1 more errors" in lines[11]) == (True, True)


def test_paths_start_at_the_top_of_the_checkout(tmp_path, monkeypatch):
    (tmp_path / "repo/sub/.keep").mkdir(parents=True)
    (tmp_path / "repo/.git").mkdir()
    (tmp_path / "repo/sub/a.json").write_text(json.dumps(failing("a")))
    run = ["check", "a.json", "--format", "github"]
    assert "file=sub/a.json," in gradcheck(*run, cwd=tmp_path / "repo/sub").stdout
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert "file=repo/sub/a.json," in gradcheck(*run, cwd=tmp_path / "repo/sub").stdout


def test_junit_has_bodies_distinct_names_and_files_from_the_working_folder(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [failing("same"), failing("same"), {"op": 1}])))
    xml = gradcheck("check", tmp_path / "a.jsonl", "--format", "junit", cwd=tmp_path).stdout
    cases = ElementTree.fromstring(xml).findall(".//testcase")
    assert [case.get("name") for case in cases[:2]] == ["same", "same (2)"]
    assert [(case.get("file"), case.get("line")) for case in cases] == [("a.jsonl", line) for line in "123"]
    assert all(case[0].get("message") in case[0].text for case in cases)
