"""An op in a user's file is called as its author would call it, with all of its weights."""

import json

import pytest
from support import gradcheck, kinds, on, report, reproduces, run_script

X = {"shape": [2, 3]}
IDS = [2, 0, 2]
JAVASCRIPT = """
const doubling = tf.customGrad((t) => ({value: t.add(0), gradFunc: (dy) => dy.mul(2)}));
const table = tf.variable(tf.tensor([[1, 2], [3, 4], [5, 6]]));
const x = tf.variable(tf.tensor([1, 2, 3]), true, 'x');
const unbuilt = tf.layers.dense({units: 2, name: 'unbuilt'});
const kept = [];
const stacked = tf.customGrad((t) => (kept.push(tf.keep(t.clone())), {value: t.sin(), gradFunc: (dy) => dy.mul(kept.pop().cos())}));
const scaled = (given) => given.x.mul(doubling(x));
const ops = {
  right_table: ({ids}) => tf.gather(table, ids),
  wrong_table: ({ids}) => tf.gather(doubling(table), ids),
  wrong_read_out: ({x}) => x.mul(table.dataSync()[0]),
  wrong_namesake: scaled,
  right_unbuilt: ({x}) => unbuilt.apply(x).tanh(),
  right_fresh: ({x}) => x.mul(tf.variable(tf.scalar(2))),
  right_norm: tf.layers.batchNormalization(),
  right_embedding: tf.layers.embedding({inputDim: 4, outputDim: 2}),
  right_async: async ({x}) => tf.gather(x.sin(), await tf.tensor([1, 0], [2], 'int32').array()),
  wrong_async: async ({x}) => { const y = doubling(x); await y.data(); return y.mul(table.sum()); },
  wrong_stack: ({x}) => stacked(x),
  unsupported_complex: ({x}) => tf.complex(x, x),
  softmax: ({x}) => tf.softmax(x),
  positional: (x) => tf.square(x),
};
"""
TENSORFLOW = """
import keras, tensorflow as tf

@tf.custom_gradient
def _doubling(w):
    return tf.identity(w), lambda dy: 2 * dy

class _Gain(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="ones", name="gain")

    def call(self, x):
        return x * _doubling(tf.convert_to_tensor(self.gain))

wrong_unbuilt = _Gain()
wrong_model = keras.Sequential([keras.layers.Dense(2, name="first"), _Gain(name="second")], name="model")
right_embedding = keras.layers.Embedding(7, 3)
right_dropout = keras.layers.Dropout(0.5)

def right_float32(x):
    return tf.tanh(x) * tf.constant([1.0, 2.0, 3.0])
"""
TORCH = """
import torch
from torch import nn

class _Doubled(nn.LazyLinear):
    cls_to_become = None

    def forward(self, input):
        return super().forward(input) + self.bias - self.bias.detach()

wrong_lazy = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), _Doubled(2))
right_embedding = nn.Embedding(7, 3, padding_idx=0)
_matrix = torch.eye(3)

def right_float32(x):
    return x @ _matrix

def wrong_force(x):
    return torch.autograd.grad(x.sin().sum(), x)[0] + x

def wrong_freeing(x):
    y = x + x.detach()
    x.untyped_storage().resize_(0)
    return y
"""


def case(op, attrs=None, **inputs):
    return {"name": op, "op": op, "inputs": inputs, "attrs": attrs or {}}


def check_all(target, cases):
    specs = "\n".join(map(json.dumps, cases))
    found = {case["name"]: case for case in report("check", *on(target), spec=specs)["cases"]}
    expected = {"right": "pass", "wrong": "fail", "unsupported": "unsupported"}
    assert {name: case["verdict"] for name, case in found.items()} == {
        case["name"]: expected[case["name"].split("_")[0]] for case in cases
    }
    return found


def assert_reproduced(target, spec, finding, folder):
    done = run_script(target, gradcheck("repro", *on(target), spec=spec).stdout, folder)
    assert reproduces(done, finding), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "head", "tail"),
    [
        ("ops.js", "const tf = require('@tensorflow/tfjs');", "module.exports = ops;"),
        ("ops.js", "import * as tf from '@tensorflow/tfjs';", "await tf.ready(); export default ops;"),
    ],
)
def test_tensorflow_js(tmp_path, name, head, tail):
    (tmp_path / name).write_text(head + JAVASCRIPT + tail)
    target = f"tfjs:{tmp_path / name}"
    with_x = "wrong_read_out wrong_namesake right_unbuilt right_fresh right_async wrong_async wrong_stack"
    cases = [
        *(case(op, ids=IDS) for op in ("right_table", "wrong_table", "right_embedding")),
        *(case(op, x=X) for op in [*with_x.split(), "unsupported_complex"]),
        case("right_norm", {"training": True}, x={"shape": [4, 2]}),
        {**case("softmax", {"axis": 0}, x=X), "name": "unsupported_axis"},
        {**case("softmax", x=X), "name": "right_softmax"},
    ]
    found = check_all(target, cases)
    assert found["right_unbuilt"]["wrt"] == ["x", "unbuilt/kernel", "unbuilt/bias"]
    assert (found["right_fresh"]["wrt"], len(found["right_norm"]["wrt"])) == (["x"], 3)
    assert found["wrong_namesake"]["findings"][0]["input"] == "x_"
    for spec in (case("wrong_table", ids=IDS), case("wrong_async", x=X)):
        assert_reproduced(target, spec, found[spec["name"]]["findings"][0], tmp_path)
    for spec in (case("positional", x=X), case("right_table", rows=IDS)):
        done = gradcheck("check", *on(target), spec=spec)
        assert (done.returncode, "an op takes one object" in done.stderr) == (2, True)


@pytest.mark.parametrize(("target", "own"), [("tfjs-wasm", "cpu"), ("tfjs", "wasm")])
def test_the_report_names_the_backend_that_ran(tmp_path, target, own):
    (tmp_path / "ops.js").write_text(f"""
const tf = require('@tensorflow/tfjs');
require('@tensorflow/tfjs-backend-wasm');
tf.setBackend('{own}');
const skewed = tf.customGrad((t) => ({{value: t.add(0), gradFunc: (dy) => dy.mul(tf.getBackend() === 'wasm' ? 2 : 1)}}));
exports.op = ({{x}}) => skewed(x);
""")
    found = report("check", *on(f"{target}:{tmp_path}/ops.js"), spec=case("op", x=X))
    assert (found["target"]["name"], kinds(found["cases"][0])) == ("tfjs-wasm", ["wrong_gradient"])
    assert any("its file sets" in note for note in found["cases"][0]["notes"])


def test_typescript_is_a_usage_error(tmp_path):
    (tmp_path / "ops.ts").write_text("export const op = (x: number) => x;")
    done = gradcheck("check", *on(f"tfjs:{tmp_path}/ops.ts"), spec=case("op", x=X))
    assert (done.returncode, "compile it first" in done.stderr) == (2, True)


def test_keras_layers(tmp_path):
    (tmp_path / "ops.py").write_text(TENSORFLOW)
    target = f"tensorflow:{tmp_path}/ops.py"
    cases = [
        case("wrong_unbuilt", x=X),
        case("wrong_model", inputs=X),
        case("right_embedding", inputs=IDS),
        case("right_dropout", {"training": True}, inputs=X),
        case("right_float32", x=X),
        {**case("right_float32", x={**X, "dtype": "float64"}), "name": "wrong_in_the_dtype_asked_for"},
    ]
    found = check_all(target, cases)
    assert [found[name]["findings"][0]["input"] for name in ("wrong_unbuilt", "wrong_model")] == [
        "gain",
        "model/second/gain",
    ]
    assert_reproduced(target, cases[0], found["wrong_unbuilt"]["findings"][0], tmp_path)


def test_tensorflow_is_seldom_seeded_for_an_op_that_draws_nothing(tmp_path):
    """Seeding empties its cache of kernels."""
    (tmp_path / "ops.py").write_text("""import tensorflow as tf
set_seed = tf.random.set_seed
def counted(number):
    with open("seeds", "a") as file: file.write(".")
    set_seed(number)
tf.random.set_seed = counted
def hue(x): return tf.image.rgb_to_hsv(x)
""")
    spec = {"op": "hue", "inputs": {"x": [[0.0, 0.5, 0.25]]}}
    (checked,) = report("check", *on("tensorflow:ops.py"), "--timings", spec=spec, cwd=tmp_path)["cases"]
    assert 0 < len((tmp_path / "seeds").read_text()) < checked["timings"]["forward_calls"] / 10


def test_torch_layers(tmp_path):
    (tmp_path / "ops.py").write_text(TORCH)
    target = f"torch:{tmp_path}/ops.py"
    cases = [
        case("wrong_lazy", input={"shape": [5, 3]}),
        case("wrong_force", x=X),
        case("wrong_freeing", x=X),
        case("right_embedding", input=IDS),
        case("right_float32", x=X),
    ]
    found = check_all(target, cases)
    for spec in cases[:3]:
        assert kinds(found[spec["name"]]) == ["wrong_gradient"]
        assert_reproduced(target, spec, found[spec["name"]]["findings"][0], tmp_path)


def test_a_call_that_does_not_bind_is_a_usage_error(tmp_path):
    (tmp_path / "ops.py").write_text("""
import functools

def scaled(x, factor):
    return x * factor

def scaled_vjp(dy, x, factor):
    return {"x": dy * factor}

@functools.wraps(scaled)
def right_supplied(x):
    return scaled(x, 2)

def right_supplied_vjp(dy, x):
    return {"x": dy * 2}
""")
    target = f"numpy:{tmp_path}/ops.py"
    check_all(target, [case("right_supplied", x=X)])
    for spec, cause in (
        (case("scaled", x=X), "needs 'factor'"),
        (case("scaled", {"factor": 2}, y=X), "no parameter 'y'"),
    ):
        done = gradcheck("check", *on(target), spec=spec)
        assert (done.returncode, cause in done.stderr, "scaled(x, factor)" in done.stderr) == (2, True, True)
