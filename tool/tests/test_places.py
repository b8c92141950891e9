"""Places and stops on the command line, in each format."""

import json
from xml.etree import ElementTree

import pytest
from support import gradcheck, on, report

OPS = """import torch

def rms(x):
    power = x.pow(2).mean(-1, keepdim=True).detach()
    return x * power.rsqrt()

def block(x, w):
    shifted = x - x.amax(-1, keepdim=True).detach()
    return rms(shifted.softmax(-1) * w)
"""
BLOCK = {"op": "block", "inputs": {"x": {"shape": [3, 4]}, "w": {"shape": [4]}}}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("places")
    (folder / "ops.py").write_text(OPS)
    specs = [{"name": "plain", **BLOCK}, {"name": "meant", "stops": ["rms"], **BLOCK}]
    found = report("check", *on("torch:ops.py"), spec=specs, cwd=folder)
    del found["exit"]
    return found, lambda *flags: gradcheck("merge", *flags, spec=found, cwd=folder).stdout


def test_the_cut_that_matters_is_named_and_can_be_meant(checked):
    plain, meant = checked[0]["cases"]
    places = {(p["file"].split("/")[-1], p["line"], p["function"]) for f in plain["findings"] for p in f["places"]}
    assert (places, meant["verdict"]) == ({("ops.py", 4, "rms")}, "pass")


def test_each_format_shows_the_line(checked):
    rendered = checked[1]
    text = rendered()
    assert "ops.py:4 in rms: the gradient is cut here" in text
    assert (text.count(": fail: "), text.count("power = x.pow(2)")) == (1, 1)
    assert "ops.py:4 in rms" in ElementTree.fromstring(rendered("--format", "junit")).find(".//failure").text
    assert "::error file=ops.py,line=4," in rendered("--format", "github")


def test_a_graph_names_the_node(tmp_path):
    (tmp_path / "ops.py").write_text(
        "def double(x): return 2 * x\ndef double_vjp(dy, x): return {'x': 2 * dy}\n"
        "def triple(x): return 3 * x\ndef triple_vjp(dy, x): return {'x': 2 * dy}\n"
    )
    nodes = [("a", "double", "x"), ("b", "triple", "a"), ("c", "double", "b")]
    graph = [{"out": out, "op": op, "inputs": {"x": x}} for out, op, x in nodes]
    found = report("check", *on(f"numpy:{tmp_path}/ops.py"), spec={"graph": graph, "inputs": {"x": {"shape": [3]}}})
    (place,) = found["cases"][0]["findings"][0]["places"]
    assert "triple" in json.dumps(place) and "double" not in json.dumps(place)
