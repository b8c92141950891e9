"""Each row of MLX's table of refusals."""

import mlx.core as mx
from gradcheck_adapter.frameworks.mlx.prose import PHRASES
from refusals import assert_each_row_reads_its_call


def test_each_row(monkeypatch, tmp_path):
    x = mx.eye(2)

    def without_a_compiler():
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        mx.eval(mx.compile(lambda x: mx.sin(x) * x + mx.tan(x))(x))

    calls = [
        lambda: mx.grad(lambda x: mx.linalg.inv(x).sum())(x),
        lambda: mx.jvp(lambda rows: x[rows], [mx.arange(2)], [mx.arange(2)]),
        lambda: mx.compile(lambda x: x * x.sum().item())(x),
        without_a_compiler,
    ]
    assert_each_row_reads_its_call(PHRASES, calls, lambda: x @ mx.ones(3))
