"""Training loops that know nothing of gradcheck, model-written, for `watch --step 3`. Each returns its model. A
docstring is a pattern that the report must match, and `# here` marks the lines to name."""

import torch
import torch.nn.functional as F
from alone import Apply, Rounded, ThroughNumpy, convnet, mlp
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import checkpoint


def train(model, shape=(8, 6), forward=None, clears=True, after=lambda: None, parts=1, dtype=torch.float32):
    optimizer = torch.optim.SGD(model.to(dtype).parameters(), 0.1)
    for _ in range(4):
        for _ in range(parts):
            x, y = torch.randn(shape, dtype=dtype), torch.randint(4, shape[:1])
            loss = F.cross_entropy((forward or model)(x), y)
            loss.backward()
            loss /= parts
            assert loss.item() < 100
        after()
        optimizer.step()
        if clears:
            optimizer.zero_grad(set_to_none=parts == 1)
    return model


def right_convnet():
    return train(convnet(), (8, 3, 12, 12))


def right_accumulation_in_bfloat16():
    return train(mlp(nn.Dropout(), nn.GELU()), parts=3, dtype=torch.bfloat16)


def train_lstm(**settings):
    model = nn.LSTM(6, 4, 2, batch_first=True, **settings)
    return train(model, (8, 5, 6), lambda x: model(x)[0].mean(1) + model(x)[1][1].sum(0).mean(1, keepdim=True).sin())


def right_lstm():
    return train_lstm(dropout=0.2)


def right_bidirectional_lstm_without_biases():
    return train_lstm(bidirectional=True, bias=False)


def wrong_hook_before_an_lstm():
    """0.weight(.|\n)*0.99 times"""
    model = nn.ModuleList([nn.Linear(6, 6), nn.LSTM(6, 4, batch_first=True)])
    model[0].weight.register_hook(lambda gradient: 0.99 * gradient)
    return train(model, (8, 5, 6), lambda x: model[1](model[0](x))[0][:, -1])


def right_clipped():
    """before clipping"""
    model = mlp()
    return train(model, after=lambda: clip_grad_norm_(model.parameters(), 0.01))


def wrong_scaled_after_the_clip():
    """2 times too large"""
    model = mlp()
    return train(model, after=lambda: [clip_grad_norm_(model.parameters(), 0.01), model[0].bias.grad.mul_(2)])


def wrong_never_cleared():
    """zero_grad"""
    return train(mlp(), clears=False)


def wrong_hook():
    """0.weight(.|\n)*0.9 times"""
    model = mlp()
    model[0].weight.register_hook(lambda gradient: 0.9 * gradient)
    return train(model)


def right_cuts_are_held():
    """a cut is held constant at loops.py"""

    def quantised(x):
        with torch.no_grad():
            scale = x.abs().mean()
        return x + ((x / scale).round() * scale - x).detach() + x.data.T.T / 2 + x.max().item()

    return train(mlp(Apply(quantised), nn.Tanh()))


def behind_a_cut(x):
    return x.detach().tanh()  # here


def wrong_no_gradient_behind_a_cut():
    """missing_gradient"""
    return train(mlp(Apply(behind_a_cut)))


def right_cut_is_named():
    return train(mlp(Apply(behind_a_cut)))


right_cut_is_named.options = {"stops": ["behind_a_cut"]}


def tempered(temperature_of):
    model = nn.ModuleList([mlp(), nn.ParameterList([torch.ones(())])])
    return train(model, forward=lambda x: temperature_of(model[0](x), model[1][0]))


def wrong_temperature_as_a_number():
    """1.0 \\[missing_gradient"""
    return tempered(lambda logits, temperature: logits / temperature.item())  # here


def unsure_temperature_goes_through_python():
    """leaves torch at loops.py"""
    return tempered(lambda logits, temperature: logits / (1 + temperature.item()))


def unsure_kernel_outside_torch():
    """cannot be replayed"""
    return train(mlp(Apply(lambda x: ThroughNumpy.apply(x, 1.0))))


def unsure_rule_is_named():
    """use check_step"""
    return train(mlp(Apply(Rounded.apply)))


unsure_rule_is_named.options = {"stops": ["Rounded"]}


def checkpointed(**options):
    block = nn.Sequential(nn.Dropout(0.3), Apply(lambda x: x.tanh() * x.detach().mean()))
    return train(mlp(Apply(lambda x: checkpoint(block, x, **options))))


def right_checkpoint():
    return checkpointed(use_reentrant=False)


def right_reentrant_checkpoint():
    return checkpointed(use_reentrant=True)


def wrong_checkpoint_draws_again():
    """wrong_gradient"""
    return checkpointed(use_reentrant=True, preserve_rng_state=False)


def right_sparse_embedding():
    model = nn.Sequential(Apply(lambda x: (x > 0).sum(1)), nn.Embedding(7, 4, padding_idx=3, sparse=True))
    return train(model, parts=2)


def right_closure():
    model, x = mlp(), torch.randn(8, 6)
    optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=2)

    def closure():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss

    for _ in range(4):
        optimizer.step(closure)
    return model


def right_scaler_skips_steps():
    """GradScaler"""
    model, scaler = mlp(), torch.amp.GradScaler("cpu", 2.0**10, growth_factor=2.0**12, growth_interval=2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(12):
        with torch.autocast("cpu", torch.float16):
            loss = model(torch.randn(8, 6)).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return model


def adversarial(first):
    models = nn.ModuleList([nn.Sequential(mlp(), nn.Linear(4, 6)), mlp()])
    (maker, critic), optimizers = models, [torch.optim.Adam(model.parameters()) for model in models]
    for turn in range(first, 5):
        fake = maker(torch.randn(8, 6)) if turn % 2 or turn == first else fake  # noqa: F821
        optimizers[turn % 2].zero_grad()
        if turn % 2:
            F.softplus(-critic(torch.randn(8, 6))).mean().backward()
            F.softplus(critic(fake.detach())).mean().backward()
        else:
            F.softplus(-critic(fake)).mean().backward()
        optimizers[turn % 2].step()
    return models


def right_critic():
    return adversarial(1)


def right_generator():
    return adversarial(0)


def unsure_master_copy():
    """master copy"""
    model = mlp().bfloat16()
    masters = [p.detach().float().requires_grad_() for p in model.parameters()]
    optimizer = torch.optim.SGD(masters)
    for _ in range(4):
        model(torch.randn(8, 6).bfloat16()).square().mean().backward()
        for master, p in zip(masters, model.parameters()):
            master.grad, p.grad = p.grad.float(), None
        optimizer.step()
    return model
