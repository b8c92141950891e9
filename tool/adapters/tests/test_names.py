"""A spec's text never becomes code."""

import json
import random

import pytest
from support import ROOT, gradcheck, interpreter, must, on, report, reproduces, run_script, shell

PIECES = [
    *"__debug__ __proto__ constructor __class__ None lambda await t f dys wrt ops np tf run got tensor xs draw r0".split(),
    *[
        "pos_encoding",
        "coding:utf-7",
        "coding=rot13",
        "+AAo-import os",
        "\n",
        "\r",
        "\u2028",
        "'",
        '"',
        "\\",
        "*/",
        "??/",
    ],
    *["${x}", "`", "{0}", "%s", "#", "//", "\ufb01", "\u00e9", "\U0001f600", " ", "1", "-"],
]
OPS = {
    "numpy": "def f(**named): return sum(v for v in named.values() if hasattr(v, 'shape'))\n"
    "def f_vjp(dy, /, **named): return {key: 3 * dy for key in named}\n",
    "tfjs": "const tf = require('@tensorflow/tfjs');\n"
    "const copy = (v) => tf.customGrad((x) => ({value: x.clone(), gradFunc: (dy) => dy.mul(3)}))(v);\n"
    "exports.f = (named) => tf.addN(Object.values(named).filter((v) => v.dataSync).map(copy));\n",
}
KERNEL = """#include <gradcheck_plugin.h>
static int forward(gradcheck_call* c) { *(double*)c->outputs[0].data = *(double*)c->inputs[0].data; return 0; }
static int backward(gradcheck_call* c) {
  for (int k = 0; k < c->input_count; ++k) if (c->grads[k].data) *(double*)c->grads[k].data = 7;
  return 0;
}
static const gradcheck_kernel kernels[] = {{"f", forward, backward, GRADCHECK_FLOAT64, 0, NULL}};
GRADCHECK_PLUGIN(kernels)
"""


def spec_with_odd_names(seed):
    """Every piece appears by itself, and in seeded company."""
    draw = random.Random(seed)
    names = PIECES + ["".join(draw.choices(PIECES, k=3)) for _ in range(10)]
    draw.shuffle(names)
    first = ["pos_encoding", "coding:utf-7 +AAo-import os"][seed % 2]
    names = list(dict.fromkeys([first, *names]))
    half = len(names) // 2
    attributes = {name: {name: [draw.choice(PIECES)]} for name in names[half:]}
    return {
        "name": names[1],
        "op": "f",
        "inputs": dict.fromkeys(names[:half], 0.5),
        "attrs": attributes,
        "wrt": names[:2],
    }


@pytest.mark.parametrize(("target", "seed"), [("numpy", k) for k in range(6)] + [("tfjs", k) for k in range(3)])
def test_scripts_take_any_names(tmp_path, target, seed):
    file = tmp_path / ("ops.cjs" if target == "tfjs" else "ops.py")
    file.write_text(OPS[target])
    (tmp_path / "package.json").write_text(json.dumps({"type": ["module", "commonjs"][seed % 2]}))
    spec = spec_with_odd_names(seed)
    if seed == 2:
        spec = {"op": "f", "inputs": {"__proto__": 0.5, "__debug__": 0.5}}
    script = gradcheck("repro", *on(f"{target}:{file}"), spec=spec)
    done = run_script(target, script.stdout, tmp_path)
    assert reproduces(done, {"kind": "wrong_gradient"}), script.stderr + script.stdout + done.stdout + done.stderr


def test_c_scripts_take_any_names(tmp_path):
    (tmp_path / "k.c").write_text(KERNEL)
    build = ["cc", "-std=c99", "-I", ROOT / "checkers/targets/include", tmp_path / "k.c", "-lm"]
    must(*build, "-shared", "-fPIC", "-o", tmp_path / "k.so")
    for seed in range(3):
        script = gradcheck("repro", "--target", f"plugin:{tmp_path}/k.so", spec=spec_with_odd_names(seed)).stdout
        (tmp_path / "repro.c").write_text(script)
        must(*build, tmp_path / "repro.c", "-lm", "-o", tmp_path / "repro")
        assert shell(tmp_path / "repro").stdout.startswith("got 7, expected")


def unknown_ops(done):
    return sorted(error["message"].split("has an op '")[1].split("'")[0] for error in done["errors"])


def test_only_the_users_own_code_is_an_op(tmp_path):
    (tmp_path / "package.py").write_text(
        "def touch(path, x=None): open(path, 'w')\ndef fused(x): return 2 * x\ndef fused_vjp(dy, x): return {'x': 2 * dy}"
    )
    (tmp_path / "ops.py").write_text("""import functools, os, pathlib
from os import system
from subprocess import getoutput as shell
from package import fused, fused_vjp, touch
wrapped = functools.partial(os.system)
method = pathlib.Path("touched").write_text
""")
    command, x = "touch touched", {"x": [1.0]}
    specs = [
        *[
            {"op": op, "inputs": inputs, "attrs": {"command": command}}
            for op in ("system", "wrapped")
            for inputs in ({}, x)
        ],
        {"op": "shell", "inputs": {}, "attrs": {"cmd": command}},
        {"op": "method", "inputs": {}, "attrs": {"data": ""}},
        *[{"op": "touch", "inputs": inputs, "attrs": {"path": "touched"}} for inputs in ({}, {"x": [1]})],
        {"op": "fused", "inputs": x},
    ]
    done = report("check", *on("numpy:ops.py"), spec=specs, cwd=tmp_path)
    assert [case["verdict"] for case in done["cases"]] == ["unsupported"] * 2 + ["pass"]
    assert unknown_ops(done) == ["method", "shell", "system", "wrapped"]
    assert not (tmp_path / "touched").exists()


def test_no_function_of_node_is_an_op(tmp_path):
    interpreter("tfjs")
    (tmp_path / "ops.js").write_text("module.exports = {...require('node:child_process'), exit: process.exit};")
    specs = [{"op": op, "inputs": {"x": [1.0]}} for op in ("execSync", "exit")]
    assert unknown_ops(report("check", *on(f"tfjs:{tmp_path}/ops.js"), spec=specs)) == ["execSync", "exit"]


def test_a_dotted_name_is_only_a_key_of_the_table(tmp_path):
    file = tmp_path / "ops.py"
    file.write_text("""import numpy as np
GRADCHECK_OPS = {"tf.math.sin": lambda x: 2 * x, "tf.math.sin_vjp": lambda dy, x: {"x": 3 * dy}}
""")
    specs = [{"op": op, "inputs": {"x": [1.0]}} for op in ("tf.math.sin", "np.sin")]
    done = report("check", *on(f"numpy:{file}"), spec=specs)
    (listed,) = done["cases"]
    assert (listed["op"], listed["verdict"], unknown_ops(done)) == ("tf.math.sin", "fail", ["np.sin"])
    script = gradcheck("repro", *on(f"numpy:{file}"), spec=specs[0]).stdout
    assert reproduces(run_script("numpy", script, tmp_path), listed["findings"][0])
    file.write_text("GRADCHECK_OPS = {'f': 'os.system'}")
    assert "must be a dict of names and functions" in gradcheck("check", *on(f"numpy:{file}"), spec=specs).stderr
