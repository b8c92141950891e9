"""A check sees the call as it was made, and drops no exception."""

import gc
import itertools
import os
import signal
import types
import warnings

import gradcheck
import pytest
import torch
from gradcheck import _options
from gradcheck import torch as drop_ins
from torch import nn
from torch.utils import _pytree
from torch_suite import Skewed, random, seeded  # noqa: F401


def sine(slope, forward=torch.sin):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x
            return forward(x)

        @staticmethod
        def backward(ctx, dy):
            return None if dy is None else dy * slope(ctx.x)

    return Sine.apply


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        result = op(*_pytree.tree_map_only(cls, lambda x: x.inner, args), **kwargs or {})
        return args[0] if op._schema.is_mutable else _pytree.tree_map_only(torch.Tensor, cls, result)


def tagged(x):
    x = x.as_subclass(Tagged)
    x.tag = "mine"
    return x


FORMS = {
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "offset": lambda x: torch.cat([x, x])[2:],
    "every other": lambda x: x[..., ::2],
    "expanded": lambda x: x[:1].expand(x.shape),
    "in a large storage": lambda x: x.new_zeros(200_000)[7:].as_strided(x.shape, (999, 100, 10, 1)).copy_(x),
    "subclass": tagged,
    "parameter": nn.Parameter,
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("form", FORMS)
def test_a_fault_that_needs_the_callers_form_is_found(form, dtype):
    def form_of(x):
        return type(x), x.stride(), x.storage_offset(), getattr(x, "tag", None)

    x = FORMS[form](random(2, 3, 2, 4, dtype=dtype).detach())
    own = form_of(x)
    gradcheck.assert_grads(sine(torch.cos), x)
    assert gradcheck.check(sine(lambda x: x.cos() * (2 if form_of(x) == own else 1)), x).verdict == "fail"


def test_a_subclass_that_wraps_other_tensors():
    x = Wrapper(random(3).detach()).requires_grad_()
    gradcheck.assert_grads(torch.sin, x)
    assert gradcheck.check(sine(lambda x: x.cos() * (2 if type(x) is Wrapper else 1)), x).verdict == "fail"


def test_an_op_may_need_the_callers_layout():
    x = FORMS["channels last"](random(2, 3, 2, 2).detach())
    gradcheck.assert_grads(lambda x: x.permute(0, 2, 3, 1).view(-1).sin(), x)
    layer = nn.Conv2d(3, 2, 2).double().to(memory_format=torch.channels_last)
    gradcheck.assert_grads(lambda x: x.sum() * layer.weight.permute(0, 2, 3, 1).view(-1), x)


@pytest.mark.parametrize("parts", [lambda x: (x[:3], x[3:]), lambda x: (x[:5], x[1:]), lambda x: (x, x)])
def test_arguments_share_memory_as_in_the_call(parts):
    def product(a, b, factor):
        shares = a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
        return sine(lambda x: x.cos() * (factor if shares else 1))(a) * b

    given = parts(random(6).detach())
    assert gradcheck.assert_grads(product, *given, 1).wrt == ["a", "b"]
    assert gradcheck.check(product, *given, 2, skip="alias").verdict == "fail"


def test_an_op_may_need_one_tensor_twice():
    def square(a, b):
        assert a is b
        return a * b

    x = random(3)
    assert gradcheck.assert_grads(square, x, x).notes == ["b is the same tensor as a"]


def test_an_op_may_differentiate_its_own_arguments():
    layer = nn.Linear(2, 1).double()

    def force(x, last=torch.clone):
        return last(torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)[0])

    gradcheck.assert_grads(force, random(3, 2))
    assert gradcheck.check(force, random(3, 2), Skewed.apply).findings[0].kind == "wrong_gradient"


class Box:
    def __init__(self, *items):
        self.items = lambda: items


_pytree.register_pytree_node(Box, lambda box: (list(box.items()), None), lambda items, _: Box(*items))


@pytest.mark.parametrize(
    "wrap", [Box, lambda y: types.SimpleNamespace(y=y), lambda y: torch.distributions.Normal(y, 1)]
)
def test_every_leaf_of_a_result_is_checked(wrap):
    gradcheck.assert_grads(lambda x: (2 * x, wrap(x.sin())), random(3))
    assert gradcheck.check(lambda x: (2 * x, wrap(Skewed.apply(x))), random(3)).verdict == "fail"


def test_a_registered_argument_is_taken_apart():
    result = gradcheck.check(lambda box: box.items()[0] * Skewed.apply(box.items()[1]), Box(random(2), random(1)))
    assert [finding.input for finding in result.findings] == ["box.1"]


@pytest.mark.parametrize("convert", [lambda w: w.to(torch.float8_e4m3fn), torch.Tensor.to_mkldnn])
def test_what_cannot_be_checked_is_named(convert):
    def scaled(x, weights):
        return x * weights.to_dense().to(x.dtype)

    weights = convert(torch.ones(3))
    assert "weights" in gradcheck.assert_grads(scaled, random(3), weights).notes[0]
    weights.requires_grad_()
    for result in (
        gradcheck.check(scaled, random(3), weights),
        gradcheck.check(scaled, random(3).detach(), weights),
        gradcheck.check(lambda x: scaled(x, weights), random(3)),
    ):
        assert (result.verdict, "weights" in result.reason) == ("inconclusive", True), result.reason
    assert gradcheck.check(lambda x, w: scaled(Skewed.apply(x), w), random(3), weights).verdict == "fail"


@pytest.mark.parametrize("freed", ["input", "output", "dy"])
@pytest.mark.parametrize("factor", [1, 2])
def test_an_op_may_free_storage(freed, factor):
    class Reversible(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.exp()
            ctx.y = y.detach()
            if freed == "input":
                x.untyped_storage().resize_(0)
            return y

        @staticmethod
        def backward(ctx, dy):
            dx = factor * dy * ctx.y
            if freed != "input":
                (dy if freed == "dy" else ctx.y).untyped_storage().resize_(0)
            return dx

    x = random(3)
    result = gradcheck.check(Reversible.apply, x)
    assert [finding.kind for finding in result.findings] == ["wrong_gradient"][: factor - 1]
    assert result.verdict == ["pass", "fail"][factor - 1]
    assert x.detach().resize_(10).shape == (10,)


def throwing(function, when):
    calls = itertools.count(1)

    def call(x):
        if when(next(calls)):
            raise RuntimeError("the kernel failed")
        return function(x)

    call.calls = calls
    return call


@pytest.mark.parametrize("mode", ["auto", "full"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("stage", ["forward", "backward"])
def test_an_exception_in_any_one_call_is_a_finding(stage, dtype, mode):
    def check(when):
        part = throwing(torch.sin if stage == "forward" else torch.cos, when)
        op = sine(torch.cos, part) if stage == "forward" else sine(part)
        return gradcheck.check(op, random(2, 3, dtype=dtype), mode=mode), next(part.calls) - 1

    result, calls = check(lambda _: False)
    assert result
    for failing in {*range(1, min(calls, 6)), *range(calls, 0, -max(calls // 8, 1))}:
        assert "the kernel failed" in check(failing.__eq__)[0].findings[-1].message, failing
    assert check(lambda count: count % 3 == 0)[0].verdict == "fail"
    assert check(lambda count: count >= calls // 2)[0].verdict == "fail"


def test_the_users_alarm_ends_the_check():
    class Late(Exception):
        pass

    def ring(*_):
        raise Late

    def raise_timeout():
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, ring)
    try:
        for alarm, error in ((raise_timeout, TimeoutError), (lambda: signal.raise_signal(signal.SIGALRM), Late)):
            for late in (1, 2, 5):
                calls = itertools.count(1)
                with pytest.raises(error):
                    gradcheck.check(sine(lambda x: x.cos() if next(calls) != late else alarm()), random(3))  # noqa: B023
                assert next(calls) == late + 1
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_result_holds_no_open_file():
    def failing(x):
        return x * (1 // 0)

    gradcheck.check(failing, random(3))
    gc.collect()
    gc.disable()
    try:
        before, kept = len(os.listdir("/proc/self/fd")), []
        for function in (failing, torch.sin, sine(failing)):
            kept.append(gradcheck.check(function, random(3)))
        with pytest.raises(ZeroDivisionError) as held:
            drop_ins.gradcheck(failing, [random(3)])
        assert (len(os.listdir("/proc/self/fd")), bool(held)) == (before, True)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("slope", "options", "expected"),
    [
        (lambda x: 1.003 * x.cos(), {"rtol": 1e-2}, True),
        (lambda x: 1.05 * x.cos(), {"rtol": 1e-2}, False),
        (lambda x: x.cos() + 1e-4, {"atol": 1e-3}, True),
        (lambda x: x.cos() + 1e-2, {"atol": 1e-3}, False),
        (lambda x: 1.0005 * x.cos(), {}, False),
        (lambda x: x.cos() * (1 if x.is_contiguous() else 1.003), {"rtol": 1e-2}, True),
        (lambda x: x.cos() * (1.003 if x.is_contiguous() else 2), {"rtol": 1e-2}, False),
    ],
)
def test_the_drop_in_honours_a_tolerance_that_is_given(slope, options, expected):
    assert drop_ins.gradcheck(sine(slope), [random(5)], raise_exception=False, **options) is expected


def test_an_approximate_gradient_that_vanishes_goes_to_torch(monkeypatch):
    vanishing = sine(lambda x: 0 * x, lambda x: 1e-11 * x)
    assert not drop_ins.gradcheck(vanishing, [random(2)], raise_exception=False)
    monkeypatch.setattr(_options.options, "by_op", {"*": {"tolerance": 1e-3}})
    monkeypatch.setattr(_options.options, "folder", "/no/such/folder")
    with pytest.warns(UserWarning, match="too near zero"):
        assert drop_ins.gradcheck(vanishing, [random(2)])


def test_gradgradcheck_tries_undefined_gradients():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, dy):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(x, dy)
            return 2 * x * dy

        @staticmethod
        def backward(ctx, ddx):
            x, dy = ctx.saved_tensors
            return 2 * ddx * dy, 2 * ddx * x

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, dy):
            return Product.apply(*ctx.saved_tensors, dy)

    for checker in (torch.autograd.gradgradcheck, drop_ins.gradgradcheck):
        with pytest.raises(TypeError, match="NoneType"):
            checker(Square.apply, [random(3)])
        assert checker(Square.apply, [random(3)], check_undefined_grad=False)


def test_a_call_that_goes_to_torch_passes_when_warnings_are_errors():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        assert drop_ins.gradcheck(torch.sin, [random(3)], nondet_tol=1e-9)
    assert "leaves this to" in str(caught[0].message)
