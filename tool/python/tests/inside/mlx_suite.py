"""The Python package on MLX. test_package.py runs this in MLX's environment."""

import gradcheck
import mlx.core as mx
from mlx import nn, optimizers, utils
from training import assert_no_trace


@mx.custom_function
def skewed(x):
    return x * 1


@skewed.vjp
def _(x, dy, y):
    return dy * 1.01


class WrongBias(nn.Linear):
    def __call__(self, x):
        return x @ self.weight.T + skewed(self.bias)


X = mx.array([[0.3, -1.2, 0.8], [1.0, 0.5, -0.4], [0.1, 0.7, 2.0]])


def test_parameters_are_checked_under_their_own_names():
    result = gradcheck.check(nn.Sequential(nn.Linear(3, 4), WrongBias(4, 2)), X)
    assert [finding.input for finding in result.findings] == ["layers.1.bias"]


def test_a_check_leaves_the_model_and_the_random_state():
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.Dropout(0.3))
    before = str([model.parameters(), mx.random.state[0]])
    gradcheck.assert_grads(model, X)
    assert str([model.parameters(), mx.random.state[0]]) == before


def test_checks_leave_training_as_it_was():
    def start(seed):
        mx.random.seed(seed)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.Dropout(0.3), nn.Linear(4, 1))
        optimizer, x = optimizers.Adam(0.05), mx.random.normal((5, 3))

        def loss(x):
            return mx.mean(mx.sin(model(x)))

        def step():
            value, gradients = nn.value_and_grad(model, loss)(mx.random.normal((5, 3)))
            optimizer.update(model, gradients)
            return value.item()

        checks = [lambda: gradcheck.check(model, x), lambda: gradcheck.check(loss, x)]
        return step, checks, lambda: [array for _, array in utils.tree_flatten(model.parameters())]

    assert_no_trace(start, range(2))
