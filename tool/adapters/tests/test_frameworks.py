"""The real frameworks: the catalogue, and users' own gradients."""

import json
import os

import pytest
from support import (
    FRAMEWORKS,
    ROOT,
    gradcheck,
    interpreter,
    kinds,
    on,
    report,
    reproduces,
    run_script,
    shell,
)

# `square` with a gradient of FACTOR * x, which prints as it runs.
CUSTOM = {
    "torch": """import torch
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, dy):
        print("{noise")
        return FACTOR * ctx.saved_tensors[0] * dy
def twice(x): return Square.apply(x)
""",
    "jax": """import jax
square = jax.custom_vjp(lambda x: x * x)
square.defvjp(lambda x: (x * x, x), lambda x, dy: (FACTOR * x * dy,))
def twice(x): return square(x)
""",
    "tensorflow": """import tensorflow as tf
def twice(x): return tf.custom_gradient(lambda x: (x * x, lambda dy: FACTOR * x * dy))(x)
""",
    "mlx": """import mlx.core as mx
square = mx.custom_function(lambda x: x * x)
square.vjp(lambda x, dy, y: FACTOR * x * dy)
def twice(x): return square(x)
""",
    "tfjs": """const tf = require('@tensorflow/tfjs');
console.log('{noise');
exports.twice = ({x}) => tf.customGrad((x, save) => (save([x]), {value: x.mul(x), gradFunc: (dy, [x]) => dy.mul(x).mul(FACTOR)}))(x);
""",
    "numpy": """def twice(x): return x * x
def twice_vjp(dy, x): return {"x": FACTOR * x * dy}
""",
}


def test_a_script_that_is_itself_broken_does_not_count(tmp_path):
    (tmp_path / "ops.py").write_text(CUSTOM["numpy"].replace("FACTOR", "3"))
    flags, spec = on(f"numpy:{tmp_path}/ops.py"), {"op": "twice", "inputs": {"x": [0.5]}}
    finding = report("check", *flags, spec=spec)["cases"][0]["findings"][0]
    script = gradcheck("repro", *flags, spec=spec).stdout
    assert reproduces(run_script("numpy", script, tmp_path), finding)
    broken = run_script("numpy", script.replace("def run(", "def misspelt("), tmp_path)
    assert "NameError" in broken.stdout
    assert not reproduces(broken, finding)
    assert not reproduces(broken, {"kind": "gradient_throws", "message": "ValueError: no"})


@pytest.mark.parametrize("framework", CUSTOM)
def test_a_custom_gradient_fails_and_so_does_its_script_until_it_is_fixed(framework, tmp_path):
    file = tmp_path / ("ops.js" if framework == "tfjs" else "ops.py")
    name = "x'\"\n*/ import os"
    spec = {"name": name, "inputs": {name: [0.5, -1.5, 2.0]}, "graph": [{"op": "twice", "inputs": {"x": name}}]}
    flags = on(f"{framework}:{file}")
    file.write_text(CUSTOM[framework].replace("FACTOR", "3"))
    finding = report("check", *flags, spec=spec)["cases"][0]["findings"][0]
    assert "constant factor 1.5" in finding["diagnosis"].replace("1.49999", "1.5")
    script = gradcheck("repro", *flags, spec=spec).stdout
    assert reproduces(run_script(framework, script, tmp_path), finding)
    file.write_text(CUSTOM[framework].replace("FACTOR", "2"))
    assert run_script(framework, script, tmp_path).returncode == 0
    assert gradcheck("check", *flags, "--order", 1 if framework == "numpy" else 2, spec=spec).returncode == 0


@pytest.mark.parametrize("target", FRAMEWORKS)
def test_plain_ops_pass_to_second_order_and_in_half_precision(target):
    specs = [
        {"op": op, "inputs": {"x": {"shape": [3, 4], "dtype": dtype}}, "order": order}
        for op in (("sin", "square") if target.startswith("tfjs") else ("tanh", "softmax"))
        for dtype, order in [("float64", 2), ("float32", 2), ("float16", 1), ("bfloat16", 1)]
        if dtype in ("float64", "float32") or not target.startswith("tfjs")
    ]
    assert report("check", *on(target), "--mode", "full", spec=specs)["summary"]["pass"] == len(specs)


def test_tfjs_loses_the_second_order_through_a_saved_output():
    spec = {"op": "tanh", "inputs": {"x": [0.5]}, "order": 2}
    assert report("check", *on("tfjs"), spec=spec)["cases"][0]["findings"][0]["kind"] == "missing_gradient"


def test_documented_behaviour_for_a_bad_index_is_no_finding():
    def verdict(target, op, indices):
        spec = {
            "op": op,
            "inputs": {"x": {"shape": [2, 3]}, "indices": indices},
            "expect": {"error": "index_out_of_range"},
        }
        return report("check", *on(target), spec=spec)["cases"][0]["verdict"]

    assert verdict("torch", "gather_nd", [[0, -1]]) == "pass"
    assert verdict("jax", "gather_nd", [[0, 3]]) == "pass"
    assert verdict("mlx", "gather", [2]) == "unsupported"
    assert verdict("tfjs", "gather_nd", [[0, 3]]) == "fail"


def test_torch_subsets_layouts_and_sparse_gradients(tmp_path):
    (tmp_path / "ops.py").write_text("""import torch
class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, fault):
        ctx.save_for_backward(a, b)
        ctx.fault = fault
        return a * b
    @staticmethod
    def backward(ctx, dy):
        a, b = ctx.saved_tensors
        lazy = ctx.fault == "lazy" and not ctx.needs_input_grad[0]
        dy = dy.view(-1).view(dy.shape) if ctx.fault == "view" else dy
        return dy * b, dy if lazy else dy * a, None
def product(a, b, fault): return Product.apply(a, b, fault)
def lookup(table, ids): return torch.nn.functional.embedding(ids, table, sparse=True)
def detached(x): return x.detach() * 2
""")
    inputs = {"a": {"shape": [2, 3]}, "b": {"shape": [2, 3]}}
    specs = [{"op": "product", "inputs": inputs, "attrs": {"fault": fault}} for fault in ("none", "lazy", "view")]
    specs += [
        {"op": "lookup", "inputs": {"table": {"shape": [9000, 16]}, "ids": [5, 8000, 5]}},
        {"op": "detached", "inputs": {"x": [1.0]}},
    ]
    cases = report("check", *on(f"torch:{tmp_path}/ops.py"), spec=specs)["cases"]
    assert [kinds(case) or case["verdict"] for case in cases] == [
        "pass",
        ["wrong_gradient"],
        ["gradient_throws"],
        "pass",
        ["missing_gradient"],
    ]
    assert "every input" in cases[1]["findings"][0]["diagnosis"]
    assert "contiguous" in cases[2]["findings"][0]["diagnosis"]


IMAGE = {"x": {"shape": [1, 5, 5, 2], "dtype": "float32"}}
FILTERED = {**IMAGE, "filter": {"shape": [3, 3, 2, 2], "dtype": "float32"}}
SAME = {"padding": "same", "strides": [2, 2]}


@pytest.mark.parametrize(
    ("target", "specs"),
    [
        (
            "mlx",
            [
                ("reverse", IMAGE, {"axes": [1]}),
                ("conv2d", FILTERED, SAME),
                ("depthwise_conv2d", FILTERED, SAME),
                ("leaky_relu", IMAGE, {"alpha": 2}),
            ],
        ),
        ("tensorflow", [("transpose", IMAGE, {"perm": [0, -2, 1, -1]}), ("squeeze", IMAGE, {"axes": []})]),
        (
            "torch",
            [
                ("conv2d", FILTERED, SAME),
                ("avg_pool", IMAGE, {**SAME, "window": [2, 3]}),
                ("reverse", IMAGE, {"axes": []}),
            ],
        ),
    ],
)
def test_a_call_that_the_framework_runs_is_checked(target, specs):
    cases = report("check", *on(target), "-j", 1, spec=[dict(zip(("op", "inputs", "attrs"), spec)) for spec in specs])[
        "cases"
    ]
    crashes = [("tensorflow", "transpose")]  # Of its negative axes.
    assert [(case["verdict"], kinds(case)) for case in cases] == [
        ("fail", ["crash"]) if (target, op) in crashes else ("pass", []) for op, *_ in specs
    ]


def test_torchs_own_op_tests_agree():
    done = shell(interpreter("torch"), ROOT / "scripts/judges/op_db.py", "--every", 40, "-j", 1)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["float64"]["pass"] > 20


def test_ops_shows_what_really_runs():
    ops = {op["name"]: (op["forward"], op["gradient"]) for op in report("ops", "gather*", "det", *on("tfjs"))["ops"]}
    assert ops == {"gather": (True, True), "gather_nd": (True, False), "det": (False, False)}


def test_tfjs_core_with_a_backend_is_enough(tmp_path):
    interpreter("tfjs")
    modules = tmp_path / "node_modules/@tensorflow"
    modules.mkdir(parents=True)
    for name in ("tfjs-core", "tfjs-backend-cpu"):
        (modules / name).symlink_to(f"{os.environ['NODE_PATH']}/@tensorflow/{name}")
    done = gradcheck(
        "check",
        ROOT / "corpora/examples/gather.json",
        "--target",
        "tfjs",
        cwd=tmp_path,
        env={**os.environ, "NODE_PATH": ""},
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_missing_framework_or_gpu_exits_2_and_says_what_to_do(tmp_path):
    def complaint(*flags, **options):
        done = gradcheck("check", "--op", "neg", *flags, **options)
        assert done.returncode == 2
        return done.stderr

    assert "npm install @tensorflow/tfjs" in complaint(
        "--target", "tfjs", cwd=tmp_path, env={**os.environ, "NODE_PATH": ""}
    )
    assert "pip install torch" in complaint("--target", "torch", "--python", interpreter("numpy"))
    for target in ("torch", "jax", "tensorflow", "mlx"):
        assert "no GPU" in complaint(*on(target), "--device", "cuda", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})


def test_the_example_worker_speaks_the_protocol(tmp_path):
    assert shell("c++", "-std=c++20", ROOT / "fuzz/examples/exec_worker.cpp", "-o", tmp_path / "worker").returncode == 0
    spec = json.dumps({"op": "cube", "inputs": {"x": {"shape": [3, 5]}}})
    assert gradcheck("check", "--target", f"exec:{tmp_path}/worker", "--mode", "full", spec=spec).returncode == 0
