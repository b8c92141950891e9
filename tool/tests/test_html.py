"""The HTML report, in Chromium. With GRADCHECK_SHOTS set to a folder, screenshots are left there."""

import json
import os
import shutil
from pathlib import Path

import pytest
from native import EXAMPLES, plugin
from support import ROOT, gradcheck, interpreter, must, on, report

HERE = Path(__file__).parent
MARKUP = "</script><img src=x onerror=console.log(1)><!-- <script>"


def write_pages(folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "build/python"), "OMP_NUM_THREADS": "1"}
    must(interpreter("torch"), HERE / "report_models.py", cwd=folder, env=environment)

    faulty = plugin(folder, "-DFAULT=wrong_tail", EXAMPLES / "planted_faults.c")
    gradcheck("fuzz", *faulty, "--runs", 10_000, "-j", 1, "--format", "html", "-o", "fuzz.html", cwd=folder)

    wrong = {"op": "neg", "inputs": {"x": [1.0, 2.0]}, "expect": {"outputs": [[1.0, 2.0]]}}
    specs = [
        {"name": f"{op}-{k}", "op": op, "inputs": {"x": [0.5, k]}} for op in ("neg", "square") for k in range(4999)
    ]
    specs += [{"name": name, **wrong} for name in ("<script>", MARKUP)]
    gradcheck("check", "--format", "html", "-o", "many.html", spec=specs, cwd=folder)


def test_the_pages_in_a_browser(tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        pytest.skip("Chromium is not installed")
    write_pages(tmp_path)
    shots = os.environ.get("GRADCHECK_SHOTS", "")
    seen = json.loads(must(interpreter("tfjs"), HERE / "report_browser.js", browser, tmp_path, shots))
    op, model, fuzz, many, notebook = seen.values()
    for page in (op, model, fuzz, many):
        assert (page["complaints"], page["scripts"]) == ([], 3)
        assert page["views"]["light"]["background"] != page["views"]["dark"]["background"]
        assert not any(view["overflows"] for view in page["views"].values())

    assert (op["isSquare"], op["wrongCells"], op["dots"]) == (True, 8 * 7, 8)
    assert op["readout"] == "output 7 by x[0]: claimed 0, true 1, off by 1"
    assert (notebook["complaints"], "wrong gradient of RunningSum" in notebook["headline"]) == ([], True)

    def blocks(*numbers):
        return [f"{k}.{layer}.{part}" for k in numbers for layer in ("up", "down") for part in ("weight", "bias")]

    assert model["wrong"] == ["0.weight", *blocks(1, 2)]
    assert model["right"] == [*blocks(3, 4), "5.weight", "5.bias"]
    assert model["chosen"].startswith("Gradient of 1.up.bias")

    assert sum(int(total.split()[0].replace(",", "")) for total in fuzz["totals"]) == 10_000
    assert len(fuzz["all"]["names"]) > 0 == len(fuzz["none"]["names"])

    assert (many["totals"], many["cards"], many["more"]) == (["2 fail", "9,998 pass"], 100, 200)
    assert many["square"]["count"].startswith("4,999 of 10,000")
    assert many["failing"]["names"] == many["script"]["names"] == ["<script>", MARKUP]


OPS = """import numpy as np
def scale(x, w): return x * w
def scale_vjp(dy, x, w):
    dx = dy * w
    if SPOILS: dx[40:, :16] *= 2
    return {"x": dx, "w": dy * x}
"""


@pytest.mark.parametrize(("spoils", "is_projected"), [("True", True), ("x.dtype == np.float32", False)])
def test_the_map_of_a_large_gradient_shows_where_the_error_lies(tmp_path, spoils, is_projected):
    (tmp_path / "ops.py").write_text(OPS.replace("SPOILS", spoils))
    spec = {"op": "scale", "inputs": {name: {"shape": [64, 64], "dtype": "float32"} for name in "xw"}}
    found = report("check", *on(f"numpy:{tmp_path}/ops.py"), spec=spec)
    plots = found["cases"][0]["findings"][0]["plots"]
    w, x = plots["inputs"]
    assert 0.2 < x["error"] < 0.5 and w["error"] < w["bound"] < 1e-3
    assert plots["map"].get("projected", False) == is_projected
    height, width = plots["map"]["tile"]
    across = -(-64 // width)
    for at, got, expected, bound in plots["map"]["cells"]:
        is_spoilt = (at // across + 1) * height > 40 and at % across * width < 16
        assert (abs(got - expected) > bound) == is_spoilt, at

    del found["exit"]
    assert report("merge", spec=found)["cases"] == found["cases"]
