"""What GitHub and GitLab make of the reports."""

import json
from xml.etree import ElementTree

from support import gradcheck


def failing(name, op="neg"):
    return {"name": name, "op": op, "inputs": {"x": [1.0]}, "dy": [1], "expect": {"grads": {"x": [7]}}}


def test_github_gets_each_cause_before_any_repeat_and_a_count_of_the_rest():
    unknown = [{"name": f"unknown-{k}", "op": "unknown", "inputs": {"x": 1.0}} for k in range(3)]
    specs = [*unknown, *[failing(f"neg-{k}") for k in range(12)], failing("last", "exp")]
    lines = gradcheck("check", "--format", "github", "--strict", spec=specs).stdout.splitlines()
    assert [line.split("::")[1].split(" ")[-1] for line in lines[:3]] == ["neg-0", "last", "unknown-0"]
    assert [line for line in lines if line.startswith("::notice") and "6 more errors" in line] == [lines[16]]


def test_junit_has_bodies_distinct_names_and_files_from_the_working_folder(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [failing("same"), failing("same"), {"op": 1}])))
    xml = gradcheck("check", tmp_path / "a.jsonl", "--format", "junit", cwd=tmp_path).stdout
    cases = ElementTree.fromstring(xml).findall(".//testcase")
    assert [case.get("name") for case in cases[:2]] == ["same", "same (2)"]
    assert [case.get("file") for case in cases] == ["a.jsonl"] * 3
    assert all(case[0].get("message") in case[0].text for case in cases)
