"""spec.schema.json and the reader must agree on what a spec is."""

import json
import re

import jsonschema
import pytest
from support import ROOT, must, report

SCHEMA = jsonschema.Draft7Validator(json.loads((ROOT / "tool/share/spec.schema.json").read_text()))
PLAIN = {"op": "mine", "inputs": {"x": [1.0]}}
NODE = {"op": "mine", "inputs": {"x": "x"}}


def refusals(*flags, spec):
    """The reader's, which come before the question of whether the target has the op."""
    return [
        error
        for error in report("check", *flags, spec=spec)["errors"]
        if "neither the catalogue" not in error["message"]
    ]


def with_x(tensor):
    return {**PLAIN, "inputs": {"x": tensor}}


def project_specs():
    for name in must("git", "ls-files", "*.json", "*.jsonl", cwd=ROOT).splitlines():
        text = (ROOT / name).read_text()
        if name.startswith("corpora/") or name.endswith(".jsonl"):
            yield from ((name, json.loads(part)) for part in (text.splitlines() if name.endswith("l") else [text]))
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        for part in re.findall(r"echo '(\{.*?\})'", text) + re.findall(
            r"^```jsonc\n//.*?\n(.*?)^```", text, re.M | re.S
        ):
            yield page.name, json.loads(part)


def test_both_accept_every_spec_in_the_project(tmp_path):
    specs = list(project_specs())
    assert len(specs) > 300
    assert [(name, spec) for name, spec in specs if not SCHEMA.is_valid(spec)] == []
    # The benchmark's cases are read in full by the unit tests, and take long to check.
    # Off its own target, an API's name or a user's would be read as that of a catalogue op.
    own = ("checkers/tests/ways", "corpora/precision")
    specs = [(name, {**spec, "op": "mine"} if name.startswith(own) else spec) for name, spec in specs]
    text = "\n".join(json.dumps(spec) for name, spec in specs if "speed" not in name)
    text = re.sub(r'"(jax|tf|mlx|torch)\.([\w.]+)"', lambda name: name[0].replace(".", "_"), text)
    assert refusals("--timeout", 0.001, "--runs", 1, spec=text) == []


def test_the_schema_accepts_each_fuzz_seed_that_the_reader_does(tmp_path):
    specs = []
    for path in sorted(ROOT.glob("corpora/seeds/spec/*")):
        try:
            spec = json.loads(path.read_text(), parse_constant=lambda word: word)
        except (ValueError, RecursionError):
            continue
        if not SCHEMA.is_valid(spec):
            specs.append(spec)
    assert len(specs) > 10
    assert [spec for spec in specs if not refusals("--max-elements", 4096, spec=json.dumps(spec))] == []


@pytest.mark.parametrize(
    ("spec", "is_valid"),
    [
        *[
            ({**PLAIN, key: None}, True)
            for key in "name note attrs wrt dy dys expect numeric order overwrites accuracy tolerance skip".split()
        ],
        ({**PLAIN, "expect": {"output": None, "outputs": None, "grads": None, "error": None}}, True),
        ({**PLAIN, "dy": [1], "dys": None, "overwrites": "dy", "accuracy": 1e-6, "skip": ["twice"]}, True),
        (with_x({"shape": [2.0], "dtype": "torch.Float32"}), True),
        ({"inputs": {"x": 1.0}, "graph": [{**NODE, "attrs": None}]}, True),
        ({**PLAIN, "graph": [NODE]}, False),
        ({"inputs": {"x": 1.0}, "attrs": {}, "graph": [NODE]}, False),
        ({**PLAIN, "dy": [1], "dys": [[1]]}, False),
        ({**PLAIN, "expect": {"output": [1], "outputs": [[1]]}}, False),
        ({**PLAIN, "accuracy": 0}, False),
        ({**PLAIN, "after": [PLAIN], "probes": -3}, True),
        ({**PLAIN, "after": ["other"]}, False),
        ({**PLAIN, "tolerance": 1e-4}, True),
        ({**PLAIN, "tolerance": 1}, False),
        ({**PLAIN, "skip": "thrice"}, False),
        ({**PLAIN, "order": 3}, False),
        (with_x({"shape": [4, 4], "format": "bsr", "block": [2, 2], "density": 0.5, "index_dtype": "int32"}), True),
        (with_x({"shape": [3, 2], "format": "coo", "indices": [[2]], "data": [[1.0, 2.0]], "dense_dims": 1}), True),
        (with_x({"shape": [3, 3], "format": "coo", "density": 2}), False),
        (with_x({}), False),
        (with_x({"data": [1], "file": "x.npy"}), False),
        (with_x({"shape": [1], "dtype": "float128"}), False),
        (with_x({"shape": [-1]}), False),
    ],
)
def test_they_agree_at_the_edges(spec, is_valid):
    assert (SCHEMA.is_valid(spec), not refusals(spec=spec)) == (is_valid, is_valid)


def test_they_know_the_same_keys():
    [error] = report("check", spec={**PLAIN, "nonsense": 1})["errors"]
    known = re.search(r"known keys: (.*)\)", error["message"])[1].split(", ")
    assert sorted(known) == sorted(SCHEMA.schema["definitions"]["case"]["properties"])
