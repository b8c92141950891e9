"""A check gives parameters other values, and never touches the user's own tensors."""

import datetime
import functools
import logging
import os
import types

import gradcheck
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_suite import Skewed, random, seeded  # noqa: F401
from training import assert_no_trace


def marks(*tensors):
    return [(t.data_ptr(), t._version, t.dtype, t.requires_grad, t.grad is None, t.tolist()) for t in tensors]


def inputs_at_fault(result):
    return [finding.input for finding in result.findings]


def test_the_users_tensors_are_untouched_even_during_a_call():
    block = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    own = logging.Filter()  # An object of a library, in which nothing is looked for.
    own.read = functools.partial(marks, *block.state_dict(keep_vars=False).values())
    weight, calls, seen = block[0].weight, [], []
    accumulator = weight.view_as(weight).grad_fn.next_functions[0][0]
    accumulator.register_hook(lambda *_: calls.append("accumulator"))
    weight.register_post_accumulate_grad_hook(lambda _: calls.append("optimizer"))
    block.register_forward_hook(lambda *_: seen.append(own.read()))
    before = own.read()
    gradcheck.assert_grads(block, torch.randn(4, 3), ways="forward")
    assert all(state == before for state in seen)
    assert (calls, block[0].weight is weight) == ([], True)
    block(torch.randn(4, 3)).sum().backward()
    assert sorted(calls) == ["accumulator", "optimizer"]


def in_a_library_object(w):
    holder = logging.Filter()
    holder.weights = ((w,),)
    return lambda: holder.weights[0][0]


HOLDERS = {
    "tuple": lambda w: (lambda pair: lambda: pair[1][0])((None, (w,))),
    "default": lambda w: lambda w=w: w,
    "partial": lambda w: functools.partial(torch.mul, w, 1),
    "method": lambda w: (lambda clone: lambda: clone())(w.clone),
    "class": lambda w: (lambda kind: lambda: kind.weight)(type("Kind", (), {"weight": w})),
    "namespace": lambda w: (lambda space: lambda: space.weight)(types.SimpleNamespace(weight=w)),
    "library": in_a_library_object,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_parameter_is_reached_wherever_it_is_held(holder):
    weight = nn.Parameter(torch.randn(3))
    get, before = HOLDERS[holder](weight), marks(weight)
    assert len(gradcheck.assert_grads(lambda x: x * get().sin(), torch.randn(3)).wrt) == 2
    wrong = gradcheck.check(lambda x: x * Skewed.apply(get()), torch.randn(3))
    assert inputs_at_fault(wrong) == wrong.wrt[1:]
    assert marks(weight) == before
    assert torch.autograd.grad(get().sum(), weight)[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_backward_pass_may_read_a_modules_parameters(factor):
    layer = nn.Linear(3, 3, bias=False)

    class Adjoint(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x)
            return layer(x).tanh()

        @staticmethod
        def backward(ctx, dy):
            with torch.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()
                wanted = [t for t in (x, layer.weight) if t.requires_grad]
                dx, *dw = torch.autograd.grad(layer(x).tanh(), wanted, dy)
            return dx, factor * dw[0] if dw else None

    result = gradcheck.check(lambda x: Adjoint.apply(x, layer.weight), torch.randn(2, 3))
    assert (result.verdict, inputs_at_fault(result)) == (("pass", []) if factor == 1 else ("fail", ["weight"]))


@pytest.mark.parametrize("compiler", [torch.jit.script, lambda block: torch.jit.trace(block, torch.randn(4, 3))])
def test_torchscript_modules(compiler):
    block = compiler(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Tanh()))
    before = marks(*block.state_dict(keep_vars=True).values())
    assert len(gradcheck.assert_grads(block, torch.randn(4, 3)).wrt) == 5
    assert marks(*block.state_dict(keep_vars=True).values()) == before


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_all_is_as_it_was_after_an_exception(error):
    block, count, calls = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), torch.zeros(()), []
    tensors = [count, *block.state_dict(keep_vars=True).values()]
    ids, before = list(map(id, tensors)), marks(*tensors)

    def failing(x):
        calls.append(count.add_(1).item())
        if len(calls) > 4:
            raise error
        return block(x)

    try:
        assert gradcheck.check(failing, torch.randn(4, 3)).verdict != "pass"
    except KeyboardInterrupt:
        assert error is KeyboardInterrupt
    assert [id(count), *map(id, block.state_dict(keep_vars=True).values())] == ids
    assert (marks(*tensors), set(calls)) == (before, {1})


def test_a_lazy_module_in_a_closure_stays_lazy():
    layer = nn.LazyLinear(2)
    with pytest.raises(TypeError, match="call it once first"):
        gradcheck.check(lambda x: layer(x), torch.randn(3))
    assert (layer.has_uninitialized_params(), layer.in_features) == (True, 0)


def test_a_tensor_with_a_history_is_checked_and_keeps_it():
    leaf = random(3)
    hidden = leaf.exp()
    hidden.retain_grad()
    assert inputs_at_fault(gradcheck.check(lambda x: x * Skewed.apply(hidden), random(3))) == ["hidden"]
    assert (hidden.grad, leaf.grad) == (None, None)
    hidden.sum().backward()


def test_many_parameters_have_short_names():
    holder = logging.Filter()
    holder.weights = [random(1) for _ in range(40)]
    names = gradcheck.assert_grads(lambda: torch.cat(holder.weights).sin(), framework="torch").wrt
    assert (len(set(names)), max(map(len, names))) == (40, len("parameter_39"))


def test_a_reentrant_checkpoint_needs_an_argument_that_takes_a_gradient():
    stem, head = nn.Linear(3, 3), nn.Linear(3, 2)
    first = gradcheck.check(lambda x: head(checkpoint(stem, x, use_reentrant=True)), torch.randn(4, 3))
    assert {finding.kind for finding in first.findings} == {"missing_gradient"}
    assert "as in the call that was made" in first.findings[0].diagnosis
    gradcheck.assert_grads(lambda x: checkpoint(head, stem(x), use_reentrant=True), torch.randn(4, 3))
    gradcheck.assert_grads(lambda x: checkpoint(head, x, use_reentrant=True), random(3).float(), wrt="weight")


IDS = torch.tensor([[3, 1, 0, 0], [2, 2, 4, 0]])
DOCUMENTED = [{"padding_idx": 0}, {"max_norm": 1.0}, {"scale_grad_by_freq": True, "padding_idx": -1, "max_norm": 1.5}]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("options", DOCUMENTED)
def test_what_an_embedding_documents_is_meant(options, dtype):
    table = nn.Embedding(6, 4, dtype=dtype, **options)
    before = marks(table.weight)
    assert any("embedding" in note for note in gradcheck.assert_grads(table, IDS).notes)
    order = 1 if table.scale_grad_by_freq else 2  # Torch's second backward pass forgets that scale.
    gradcheck.assert_grads(lambda ids: table(ids).tanh() @ table.weight.T, IDS, order=order)
    gradcheck.assert_grads(lambda weight: functional.embedding(IDS, weight, **options), random(6, 4, dtype=dtype))
    lost = gradcheck.check(lambda ids: (y := table(ids)).where(ids[..., None] != 2, y.detach()), IDS)
    assert [finding.index[0] for finding in lost.findings] == [2]
    assert marks(table.weight) == before


def test_an_op_may_undo_what_an_embedding_documents():
    def looked_up(weight, counts):
        table = weight.detach() + (weight - weight.detach()) * counts[:, None]
        return functional.embedding(IDS, table, scale_grad_by_freq=True)

    counts = IDS.flatten().bincount(minlength=6)
    gradcheck.assert_grads(looked_up, random(6, 4), counts)
    assert gradcheck.check(looked_up, random(6, 4), counts + 1).verdict == "fail"


@pytest.mark.parametrize("options", DOCUMENTED[:2])
def test_bags_and_sparse_gradients_likewise(options):
    gradcheck.assert_grads(nn.EmbeddingBag(6, 4, **options), IDS)
    gradcheck.assert_grads(nn.Embedding(6, 4, sparse=True, **options), IDS, ways="forward")


@pytest.mark.parametrize("end", [0, -1])
def test_state_in_a_queue_or_on_a_stack_fails(end):
    kept = []

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            if ctx.needs_input_grad[0]:
                kept.append(x.detach().clone())
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            return dy * kept.pop(end).cos()

    result = gradcheck.check(Sine.apply, random(3))
    assert result.verdict == "fail"
    assert end == 0 or result.findings[0].way == "interleaved"


def test_a_loss_that_scales_its_saved_state_fails_twice():
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.cos()
            return x.sin().sum()

        @staticmethod
        def backward(ctx, dy):
            return ctx.slope.mul_(dy).clone()

    assert [finding.way for finding in gradcheck.check(Loss.apply, random(3)).findings] == ["twice"]


def start_training(seed, wrap=lambda model: model, rank=0):
    torch.manual_seed(seed)
    layers = [nn.Embedding(6, 4, max_norm=1.5), nn.Flatten(), nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Dropout(0.3)]
    model = nn.Sequential(*layers, nn.Tanh(), torch.nn.utils.parametrizations.weight_norm(nn.Linear(4, 1)))
    trained = wrap(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    torch.manual_seed(seed + rank)
    ids, pending = torch.randint(6, (5, 2)), []

    def step():
        # The checks fall between a forward pass and its backward pass, as well as after the optimizer's step.
        if pending:
            pending.pop().backward()
            optimizer.step()
            optimizer.zero_grad()
        pending.append(trained(torch.randint(6, (5, 2))).square().mean())
        return pending[0].item()

    checks = [
        lambda: gradcheck.check(model, ids),
        lambda: gradcheck.check(trained, ids),
        lambda: gradcheck.check(lambda x: model[2:6](x).sin(), torch.ones(5, 8).cumsum(0).cos(), ways="forward"),
        lambda: gradcheck.check(model[2], torch.ones(8), order=2, dtype="float64"),
    ]
    return step, checks, lambda: [tensor.clone().numpy() for tensor in model.state_dict().values()]


def test_checks_leave_training_as_it_was():
    assert_no_trace(start_training, range(3))


def train_a_rank(rank, path):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{path}", datetime.timedelta(seconds=60), 2, rank)

    def start(seed):
        step, checks, weights = start_training(seed, nn.parallel.DistributedDataParallel, rank)
        # One rank alone may check its module.
        return step, checks if rank == 0 else [lambda: gradcheck.check(torch.sin, torch.ones(1))] * 4, weights

    assert_no_trace(start, range(2))
    torch.distributed.destroy_process_group()


def test_checks_leave_training_on_two_ranks_as_it_was(tmp_path):
    torch.multiprocessing.spawn(train_a_rank, (tmp_path / "rendezvous",), 2)
