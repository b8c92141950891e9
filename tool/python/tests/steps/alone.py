"""Training steps in one process, model-written. Each gives (step, model, options) for `check_step`. The docstring of
a wrong one is a pattern that its report must match, and `# here` marks the lines to name."""

import copy
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint


def mlp(*middle):
    return nn.Sequential(nn.Linear(6, 16), *(middle or [nn.Tanh()]), nn.Linear(16, 4))


def convnet():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout2d(0.2)),
        *(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)),
    )


def stepping(model, objective, after=lambda: None, **options):
    def step():
        loss = objective()
        loss.backward()
        after()
        return loss

    return step, model, options


def classifying(model, shape=(8, 6), dtype=torch.float32, forward=None, **options):
    model, x, y = model.to(dtype), torch.randn(shape).to(dtype), torch.randint(4, shape[:1])
    return stepping(model, lambda: F.cross_entropy((forward or model)(x), y), **options)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def right_convnet():
    return classifying(convnet(), (8, 3, 12, 12))


def right_convnet_in_bfloat16():
    return classifying(convnet(), (8, 3, 12, 12), torch.bfloat16)


def right_channels_last_under_autocast():
    model = convnet().to(memory_format=torch.channels_last)
    return classifying(model, (8, 3, 12, 12), forward=torch.autocast("cpu")(model.forward))


def right_float64():
    return classifying(mlp(), dtype=torch.float64)


def right_float16():
    return classifying(mlp(), dtype=torch.float16)


def right_lstm():
    model = nn.ModuleList([nn.LSTM(6, 8, 2, batch_first=True, dropout=0.3), nn.Linear(8, 4)])
    return classifying(model, (8, 5, 6), forward=lambda x: model[1](model[0](x)[0][:, -1]))


def transformer(dtype):
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Flatten(), nn.Linear(40, 4))
    return classifying(model, (8, 5, 8), dtype)


def right_transformer():
    return transformer(torch.float32)


def right_transformer_in_bfloat16():
    return transformer(torch.bfloat16)


def right_rotary_attention():
    # The keys' bias has no gradient but for rounding.
    model = nn.ModuleList([nn.Linear(8, 8) for _ in range(3)] + [nn.Linear(8, 4)])
    turns = torch.polar(torch.ones(5, 4), torch.rand(5, 4))

    def forward(x):
        q, k, v = (layer(x) for layer in model[:3])
        q = torch.view_as_real(torch.view_as_complex(q.unflatten(-1, (4, 2))) * turns).flatten(-2)
        return model[3](F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], is_causal=True).mean((1, 2)))

    return classifying(model, (8, 5, 8), forward=forward)


def right_complex_parameter():
    weight, x = nn.Parameter(torch.randn(4, dtype=torch.complex64)), torch.randn(3, 6)
    return stepping([weight], lambda: torch.fft.irfft(torch.fft.rfft(x) * weight.conj()).tanh().square().mean())


def right_experts_in_bfloat16():
    model = nn.ModuleList([nn.Linear(6, 4) for _ in range(5)])

    def forward(x):
        weights, chosen = model[4](x).softmax(-1).topk(2)
        y = x.new_zeros(len(x), 4)
        for number, expert in enumerate(model[:4]):
            rows, slots = torch.where(chosen == number)
            y.index_add_(0, rows, expert(x[rows]) * weights[rows, slots, None])
        return y

    return classifying(model, (64, 6), torch.bfloat16, forward)


def right_on_kinks():
    model, x = mlp(nn.ReLU()), torch.randn(8, 6).index_fill(0, torch.tensor([0, 1]), 0)
    nn.init.zeros_(model[0].bias), nn.init.zeros_(model[2].bias)
    return stepping(model, lambda: model(x).square().mean() + 0.1 * sum(p.abs().sum() for p in model.parameters()))


def right_adapter_at_zero():
    base, down, up = nn.Linear(6, 4).requires_grad_(False), nn.Linear(6, 2, False), nn.Linear(2, 4, False)
    nn.init.zeros_(up.weight)
    return classifying(nn.ModuleList([base, down, up]), forward=lambda x: base(x) + up(down(x)))


def right_unused_parameter():
    model = nn.ModuleList([mlp(), nn.Linear(2, 2)])
    return classifying(model, forward=model[0], optimizer=torch.optim.SGD(model[0].parameters()))


def right_gradient_penalty():
    model, x = mlp(), torch.randn(8, 6, requires_grad=True)
    return stepping(model, lambda: (torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].norm() - 1) ** 2)


def right_teacher():
    model, x = mlp(), torch.randn(8, 6)
    teacher = torch.no_grad()(mlp(nn.BatchNorm1d(16)).forward)
    return stepping(model, lambda: F.mse_loss(model(x), teacher(x)))


def right_draws_of_all_kinds():
    model, x, own, numpys = mlp(), torch.randn(8, 6), torch.Generator(), np.random.default_rng()

    def objective():
        mean, log_variance = model(x * random.random() + np.random.rand() + numpys.random()).chunk(2, 1)
        sample = torch.distributions.Normal(mean, log_variance.exp()).rsample()
        return (sample + torch.randn(8, 2, generator=own)).square().mean()

    return stepping(model, objective)


def embedded(**options):
    model = nn.Sequential(nn.Embedding(5, 4, **options), nn.Tanh(), nn.Linear(4, 4))
    tokens = torch.tensor([0, 1, 1, 4, 0, 3])

    def step():
        losses = [model(part).square().mean() for part in tokens.chunk(2)]
        for loss in losses:
            loss.backward()
        return sum(losses)

    return step, model, {}


def right_padding_row():
    return embedded(padding_idx=0)


def right_max_norm():
    model, tokens = nn.Sequential(nn.Embedding(5, 4, max_norm=1.0), nn.Linear(4, 4)), torch.tensor([0, 1, 1, 4])
    return stepping(model, lambda: model(tokens).square().mean())


def right_sparse_gradients_accumulate():
    return embedded(sparse=True)


def sparse_weight(layout, hook=None):
    weight = nn.Parameter((torch.randn(5, 6) * (torch.rand(5, 6) < 0.5)).to_sparse(layout=layout))
    x = torch.randn(6, 3)
    if hook:
        weight.register_hook(hook)
    return stepping([weight], lambda: torch.sparse.mm(weight, x).tanh().square().sum())


def right_coo_parameter():
    return sparse_weight(torch.sparse_coo)


def right_csr_parameter():
    return sparse_weight(torch.sparse_csr)


def wrong_coo_parameter():
    """2 times too large"""
    return sparse_weight(torch.sparse_coo, lambda gradient: 2 * gradient)  # here


def right_tied_through_data():
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 4))
    model[2].weight.data = model[0].weight.data
    return classifying(model)


def right_weight_norm():
    model = mlp()
    nn.utils.parametrizations.weight_norm(model[0])
    return classifying(model)


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.slope = factor * np.cos(x.detach().numpy())
        y = torch.zeros_like(x)
        np.sin(x.detach().numpy(), out=y.numpy())
        return y

    @staticmethod  # here
    def backward(ctx, dy):  # here
        return torch.from_numpy(dy.numpy() * ctx.slope), None


def right_kernel_outside_torch():
    return classifying(mlp(Apply(lambda x: ThroughNumpy.apply(x, 1.0))))


def wrong_kernel_outside_torch():
    """0.(weight|bias)"""
    return classifying(mlp(Apply(lambda x: ThroughNumpy.apply(x, 1.1))))


def wrong_cut_through_numpy():
    """0.(weight|bias)"""
    return classifying(mlp(Apply(lambda x: x.tanh() + 0.2 * torch.from_numpy(x.detach().numpy() ** 2))))  # here


def reporting(report):
    step, model, _ = classifying(mlp())
    return lambda: report(step()), model, {}


def right_loss_through_numpy():
    return reporting(lambda loss: loss.detach().numpy())


def right_loss_through_a_new_tensor():
    return reporting(lambda loss: torch.tensor([loss.item()]).mean())


def right_loss_in_float32():
    return reporting(lambda loss: np.float32(loss.item()))


def wrong_loss_is_a_constant():
    """not the loss"""
    return reporting(lambda loss: 0.0)


def accumulating(weight=1 / 4, between=lambda model: None, dtype=torch.float32, middle=(), **options):
    model, xs = mlp(*middle).to(dtype), torch.randn(4, 3, 6).to(dtype)

    def step():
        total = 0
        for x in xs:
            loss = model(x).square().mean()
            (weight * loss).backward()
            total += loss.item() / len(xs)
            between(model)
        return total

    if options.pop("has_loss", False):
        options["loss"] = lambda: model(xs.flatten(0, 1)).square().mean()
    return step, model, options


def right_accumulation_in_bfloat16():
    return accumulating(dtype=torch.bfloat16, has_loss=True)


def wrong_accumulation_not_divided():
    """4 times too large, which is the number of micro-batches"""
    return accumulating(1, dtype=torch.bfloat16)


def wrong_accumulation_divided_twice():
    """4 times too small, which is the number of micro-batches"""
    return accumulating(1 / 16, has_loss=True)


def wrong_clipped_between_micro_batches():
    """clipped between micro-batches"""
    return accumulating(between=lambda model: clip_grad_norm_(model.parameters(), 0.01))


def wrong_batch_norm_sees_micro_batches():
    """each of the 4 micro-batches has the right gradient"""
    return accumulating(middle=[nn.BatchNorm1d(16)], has_loss=True)


def right_clipped_by_value():
    model = mlp()
    return classifying(model, after=lambda: clip_grad_value_(model[0].parameters(), 1e-3))


def wrong_scaled_after_the_clip():
    """2 times too small"""
    model = mlp()
    return classifying(
        model, after=lambda: [clip_grad_norm_(model.parameters(), 0.01), [p.grad.div_(2) for p in model.parameters()]]
    )


def scaling(unscales, factor=1, scale=1024.0):
    model, x, scaler = mlp(), torch.randn(8, 6), torch.amp.GradScaler("cpu", scale)
    optimizer = torch.optim.SGD(model.parameters())

    def step():
        with torch.autocast("cpu", torch.float16):
            loss = model(x).float().square().mean()
        scaler.scale(factor * loss).backward()
        if unscales:
            scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 0.01)
        return loss

    return step, model, {"optimizer": optimizer}


def right_scaled():
    return scaling(False)


def right_unscaled_and_clipped():
    return scaling(True)


def right_scale_overflows():
    return scaling(True, scale=2.0**30)


def wrong_scaled_and_doubled():
    """2 times too large"""
    return scaling(False, 2)


def wrong_float16_underflows():
    """underflows to zero in float16"""
    model, x = mlp(), torch.randn(8, 6)
    return stepping(
        model, lambda: 1e-8 * torch.autocast("cpu", torch.float16)(model.forward)(x).float().square().mean()
    )


def wrong_never_calls_backward():
    """missing_gradient"""
    model, x = mlp(), torch.randn(8, 6)
    return lambda: model(x).square().mean(), model, {}


def wrong_nan_in_backward():
    """non_finite_gradient"""
    return classifying(mlp(Apply(lambda x: torch.where(x > 0, x.sqrt(), 0))))  # here


def wrong_write_to_a_saved_tensor():
    """gradient_throws"""
    return classifying(mlp(Apply(lambda x: x.sigmoid().mul_(2))))  # here


def wrong_statistic_is_cut():
    """0.(weight|bias)"""

    def rms(x):
        shifted = (x - x.amax(-1, keepdim=True).detach()).softmax(-1)
        return shifted + x / x.square().mean(-1, keepdim=True).sqrt().detach()  # here

    return classifying(mlp(Apply(rms)), dtype=torch.bfloat16)


def wrong_one_entry():
    """2.weight"""
    model, mask = mlp(), torch.ones(4, 16)
    mask[1, 2] = 0
    model[2].weight.register_hook(lambda gradient: gradient * mask)  # here
    return classifying(model)


def wrong_hook_after_accumulation():
    """2.bias(.|\n)*0.95 times the true one"""
    model = mlp()

    def decay(parameter):  # here
        parameter.grad.mul_(0.95)

    model[2].bias.register_post_accumulate_grad_hook(decay)
    return classifying(model)


def wrong_module_hook():
    """wrong sign"""
    model = mlp()
    model[1].register_full_backward_hook(lambda module, gradients, _: (-gradients[0],))  # here
    return classifying(model)


def wrong_hook_on_an_activation():
    """2 times too small"""

    def halved(x):
        x.register_hook(lambda gradient: gradient / 2)  # here
        return x.tanh()

    return classifying(mlp(Apply(halved)))


def right_checkpoint_with_constants_in_bfloat16():
    block = nn.Sequential(nn.Dropout(0.3), Apply(lambda x: (x * torch.tensor(0.1, dtype=x.dtype) / 3).tanh()))
    return classifying(mlp(Apply(lambda x: checkpoint(block, x, use_reentrant=False))), dtype=torch.bfloat16)


def wrong_checkpoint_draws_again():
    """other random numbers"""
    block = nn.Sequential(nn.Dropout(0.3), nn.Tanh())
    return classifying(mlp(Apply(lambda x: checkpoint(block, x, use_reentrant=False, preserve_rng_state=False))))


def bootstrapped(**options):
    model, x = mlp(), torch.randn(2, 8, 6)

    def target():
        with torch.no_grad():  # here
            return 1 + 0.9 * model(x[1])

    def step():
        loss = F.mse_loss(model(x[0]), target())
        loss.backward()
        return loss.item()

    return step, model, options


def wrong_target_is_not_named():
    """stops"""
    return bootstrapped()


def right_target_is_named():
    return bootstrapped(stops=["target"])


def right_all_stops():
    return bootstrapped(stops="all")


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, dy: dy)  # here


def wrong_rule_is_not_named():
    """0.(weight|bias)"""
    return classifying(mlp(Apply(Rounded.apply)))


def right_rule_is_named():
    return classifying(mlp(Apply(Rounded.apply)), stops=["Rounded"])


def approximate(error, **options):
    model = mlp()
    model[0].weight.register_hook(lambda gradient: gradient * (1 + error))  # here
    model[2].weight.register_hook(lambda gradient: gradient * 1.005)
    return classifying(model, **options)


def right_within_tolerance():
    return approximate(0.009, tolerance=0.01)


def wrong_three_times_the_tolerance():
    """0.weight"""
    return approximate(0.03, tolerance=0.01)


def wrong_copy_is_trained():
    """no optimizer holds it"""
    model = mlp()
    return classifying(model, optimizer=torch.optim.SGD(copy.deepcopy(model).parameters()))
