"""The Python package on PyTorch. test_package.py runs this in PyTorch's environment."""

import concurrent.futures
import itertools
import json
import subprocess
import sys
import warnings

import gradcheck
import pytest
import torch
from gradcheck import torch as drop_ins
from gradcheck._engine import program
from torch import nn
from torch.utils.checkpoint import checkpoint


class Skewed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return dy * 1.01


class WrongBias(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight, Skewed.apply(self.bias))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)), requires_grad=True)


def test_a_failure_names_the_argument_and_prints_the_report():
    result = gradcheck.check(lambda x, w: Skewed.apply(w) * x, random(3), random(3))
    assert (result.verdict, result.wrt, bool(result)) == ("fail", ["x", "w"], False)
    assert [(finding.kind, finding.input) for finding in result.findings] == [("wrong_gradient", "w")]
    assert "torch_suite.py:" in str(result)
    with pytest.raises(AssertionError, match=r"constant factor 1\.01"):
        gradcheck.assert_grads(Skewed.apply, random(3))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_parameters_are_checked_under_their_own_names(dtype):
    block = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), WrongBias(4, 2)).to(dtype)
    result = gradcheck.check(block, random(5, 3, dtype=dtype))
    assert result.wrt == ["input", "0.weight", "0.bias", "2.weight", "2.bias"]
    assert [finding.input for finding in result.findings] == ["2.bias"]
    assert gradcheck.check(block, random(5, 3, dtype=dtype), wrt=0).verdict == "pass"


def test_a_closure_has_the_parameters_that_it_uses():
    used, scale, unused = WrongBias(3, 2).double(), nn.Parameter(random(2)), nn.Linear(2, 2)
    result = gradcheck.check(lambda x: used(x) * scale if unused else None, random(4, 3))
    assert sorted(result.wrt) == ["bias", "scale", "weight", "x"]
    assert [finding.input for finding in result.findings] == ["bias"]


@pytest.mark.parametrize("kind", [nn.Linear, WrongBias])
def test_parameters_behind_a_reentrant_checkpoint(kind):
    layer = kind(3, 2).double()
    result = gradcheck.check(lambda x: checkpoint(layer, x, use_reentrant=True), random(4, 3))
    assert [finding.input for finding in result.findings] == (["bias"] if kind is WrongBias else [])


def test_autocast_does_not_keep_old_parameters():
    with torch.autocast("cpu"):
        assert gradcheck.check(nn.Linear(3, 3), random(3, 3, dtype=torch.float32)).findings == []


def test_arguments_are_tried_in_other_layouts():
    class Flat(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.factor = 1 if x.is_contiguous() else 2
            return x.clone()

        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.factor

    assert gradcheck.check(Flat.apply, random(3, 4)).verdict == "fail"


def test_integer_arguments_leave_only_the_parameters():
    assert gradcheck.assert_grads(nn.Embedding(5, 3, sparse=True), torch.tensor([1, 1, 4])).wrt == ["weight"]


def test_nested_arguments_and_results():
    def f(pair, table, mode, *, scale):
        return {"sum": pair[0] * Skewed.apply(table["w"]) * scale, "rest": [pair[1].sin(), None, mode, 3]}

    result = gradcheck.check(f, (random(2), random(3)), {"w": random(2)}, object(), kwargs={"scale": 2.0})
    assert [finding.input for finding in result.findings] == ["table.w"]


def test_a_check_leaves_everything_as_it_was():
    block = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.ReLU(inplace=True))
    x = random(6, 3, dtype=torch.float32)
    block(x).sum().backward()
    pending = block(x).sum()

    def state():
        gradients = [p.grad for p in (x, *block.parameters())]
        return [t.clone() for t in (x, *block.state_dict().values(), *gradients, torch.get_rng_state())]

    before, threads = state(), torch.get_num_threads()
    with torch.no_grad():
        gradcheck.assert_grads(block, x)
        assert not torch.is_grad_enabled()
    assert all(a.dtype == b.dtype and torch.equal(a, b) for a, b in itertools.zip_longest(before, state()))
    assert torch.get_num_threads() == threads
    pending.backward()


def test_second_order_and_another_dtype():
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = 2 * x.detach()
            return x * x

        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.slope

    assert gradcheck.check(Once.apply, random(3)).verdict == "pass"
    assert gradcheck.check(Once.apply, random(3), order=2).verdict == "fail"
    assert (
        gradcheck.assert_grads(nn.Linear(3, 2), random(3, dtype=torch.float32), dtype=torch.float64).dtype == "float64"
    )


def test_a_saved_result_replays_with_its_parameters(tmp_path):
    (tmp_path / "ops.py").write_text("from torch_suite import WrongBias as _Layer\nWrongBias = _Layer(3, 2)\n")
    gradcheck.check(WrongBias(3, 2), random(4, 3, dtype=torch.float32)).save(tmp_path / "case.json")
    (tmp_path / "plain.json").write_text('{"op": "WrongBias", "inputs": {"x": {"shape": [4, 3], "dtype": "float32"}}}')
    command = [program(), "check", "case.json", "plain.json", "--target", "torch:ops.py", "--python", sys.executable]
    done = subprocess.run([*command, "--format=json", "-j1"], cwd=tmp_path, capture_output=True, check=False)
    cases = json.loads(done.stdout)["cases"]
    assert [[finding["input"] for finding in case["findings"]] for case in cases] == [["bias"], ["bias"]]


def test_a_function_named_like_an_op_of_the_catalogue_is_its_own():
    def softmax(logits, temperature):
        return (logits / temperature).softmax(0) * 2

    def relu(x):
        return x.clamp(min=0.1)

    gradcheck.assert_grads(softmax, random(3, 4), 0.5)
    gradcheck.assert_grads(relu, random(3, 4))


def test_fuzz_finds_the_size_at_which_it_goes_wrong():
    def blocked(x, w):
        return (Skewed.apply(x) if x.shape[1] > 32 else x) @ w

    failures = gradcheck.fuzz(blocked, {"x": "B T", "w": "T"}, dims={"T": [1, 70]}, framework="torch", runs=60)
    assert [failure.findings[0].input for failure in failures] == ["x"]
    assert gradcheck.fuzz(torch.matmul, {"input": "B T", "other": "T"}, framework="torch", runs=20) == []


def test_threads_share_a_module():
    layers = [nn.Linear(3, 2).double(), WrongBias(3, 2).double()] * 2
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda layer: gradcheck.check(layer, random(3)).verdict, layers))
    assert verdicts == ["pass", "fail"] * 2


def test_the_drop_ins_answer_as_torch_does():
    assert drop_ins.gradcheck(torch.mul, (random(3), random(1)), eps=1e-3, fast_mode=True) is True
    assert drop_ins.gradgradcheck(torch.sin, random(3), random(3)) is True
    assert drop_ins.gradcheck(Skewed.apply, random(3), raise_exception=False) is False
    with pytest.raises(torch.autograd.gradcheck.__globals__["GradcheckError"], match="constant factor"):
        drop_ins.gradcheck(Skewed.apply, [random(3)])
    with pytest.raises(ZeroDivisionError):
        drop_ins.gradcheck(lambda x: x * (1 // 0), [random(3)])
    with pytest.raises(ValueError, match="at least one input"):
        drop_ins.gradcheck(torch.sin, [torch.ones(2)])


def test_what_we_cannot_check_goes_to_torch():
    with pytest.warns(UserWarning, match="leaves this to"):
        assert drop_ins.gradcheck(torch.sin, [random(2)], nondet_tol=1e-9)
        assert not drop_ins.gradcheck(Skewed.apply, [random(2)], raise_exception=False, nondet_tol=1e-9)


class Cube(torch.autograd.Function):
    """Its forward mode is wrong, and its backward pass takes no batch."""

    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach()
        return x**3

    @staticmethod
    def backward(ctx, dy):
        return torch.from_numpy(3 * ctx.x.numpy() ** 2 * dy.numpy()) if dy is not None else None

    @staticmethod
    def jvp(ctx, tangent):
        return 2 * ctx.x**2 * tangent


def test_the_drop_ins_take_complex_numbers_forward_mode_and_batches():
    both = {"check_forward_ad": True, "check_batched_grad": True}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert drop_ins.gradcheck(torch.mul, [random(2, dtype=torch.complex128), random(2)], **both)
        assert drop_ins.gradgradcheck(torch.sin, [random(2, dtype=torch.complex128)], check_fwd_over_rev=True)
        assert drop_ins.gradcheck(Cube.apply, [random(2)])
        assert not drop_ins.gradcheck(Cube.apply, [random(2)], check_forward_ad=True, raise_exception=False)
        with pytest.raises(NotImplementedError, match="jvp"):
            drop_ins.gradcheck(lambda x: Skewed.apply(x) * 0, [random(2)], check_forward_ad=True)
    assert not [warning for warning in caught if "gradcheck leaves" in str(warning.message)]
    with pytest.warns(UserWarning, match="vmap"), pytest.raises(RuntimeError, match="batched"):
        drop_ins.gradcheck(Cube.apply, [random(2)], check_batched_grad=True)


def test_a_domain_and_complex_parameters():
    root = random(3, 3).detach()
    gradcheck.assert_grads(torch.linalg.cholesky, root @ root.T + torch.eye(3), domain={0: "spd"}, ways="forward,vmap")
    layer = nn.Linear(2, 2, dtype=torch.complex64)
    assert gradcheck.assert_grads(layer, torch.randn(2, dtype=torch.complex64)).wrt == ["input", "weight", "bias"]


def test_bad_use_is_named():
    with pytest.raises(TypeError, match="no float argument"):
        gradcheck.check(torch.neg, torch.arange(3))
    with pytest.raises(ValueError, match="there is no float tensor 'y'; there are x"):
        gradcheck.check(lambda x: x, random(2), wrt="y")
    with pytest.raises(TypeError, match="call it once first"):
        gradcheck.check(nn.LazyLinear(2), random(2))
    with pytest.raises(ValueError, match="atol"):
        gradcheck.check(torch.sin, random(2), atol=1)


def test_a_reference_and_a_surrogate():
    x = torch.randn(16, 96, generator=torch.Generator().manual_seed(1))
    gradcheck.assert_grads(lambda x: x.float().sin().to(x.dtype), x, reference=torch.sin, dtype="bfloat16")
    wrong = gradcheck.check(lambda x: Skewed.apply(x).sin(), x, reference=torch.sin, dtype="float16")
    assert wrong.findings[0].cause == "constant_factor"
    assert gradcheck.check(torch.sin, x, reference=torch.tanh).findings[0].kind == "wrong_forward"
    gradcheck.assert_grads(lambda x: x + (x.round() - x).detach(), x, surrogate="identity")


def test_a_reference_module_takes_the_parameters_of_its_namesake():
    plain, x = nn.Linear(8, 24), torch.randn(5, 8)
    assert gradcheck.assert_grads(nn.Linear(8, 24), x, reference=plain).wrt == ["input", "weight", "bias"]
    assert [finding.input for finding in gradcheck.check(WrongBias(8, 24), x, reference=plain).findings] == ["bias"]
    with pytest.raises(TypeError, match="lacks bias, weight"):
        gradcheck.check(plain, x, reference=torch.sin)


def test_an_op_that_refuses_to_be_watched_is_checked_without_that():
    def shy(x):
        if torch._C._len_torch_dispatch_stack():
            raise RuntimeError("no mode is supported")
        return x.sin()

    gradcheck.assert_grads(shy, torch.randn(3))
