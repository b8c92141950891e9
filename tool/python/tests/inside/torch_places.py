"""Torch models with a fault at a known line, model-written. Each gives (fn, args, options) for `check`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Around(nn.Module):
    """Its own cuts change no gradient."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 4), middle, nn.Linear(4, 2)

    def forward(self, x):
        h = self.first(x)
        h = h + (h - h.amax(-1, keepdim=True).detach()).softmax(-1)
        self.logged = h.norm().item()
        return self.last(self.middle(h).tanh() + h)


def around(middle, dtype=torch.float32, **options):
    return Around(middle).to(dtype), (torch.randn(5, 3).to(dtype),), options


def wrong_detached_mean():
    """the gradient is cut here(.|\n)*stops=\\["centre"\\]"""

    def centre(x):
        return x - x.mean(0).detach()  # here

    return around(centre)


def wrong_data_in_bfloat16():
    return around(lambda x: x * x.data.sigmoid(), torch.bfloat16)  # here


def wrong_float():
    return around(lambda x: x / float(x.square().mean()))  # here


def wrong_list():
    def through_a_list(x):
        means = x.mean(0).tolist()  # here
        return x * x.new_tensor(means)

    return around(through_a_list)


def wrong_new_parameter():
    def rewrapped(x):
        gate = nn.Parameter(x.sigmoid())  # here
        return x * gate

    return around(rewrapped)


def wrong_detach_in_place():
    def gated(x):
        gate = x.sigmoid()
        gate.detach_()  # here
        return x * gate

    return around(gated)


def wrong_as_an_array():
    def through_numpy(x):
        scale = np.tanh(x.numpy(force=True))  # here
        return x * torch.as_tensor(scale)

    return around(through_numpy)


def wrong_constant_takes_a_dtype_and_a_shape():
    def through_numpy(x):
        mean = torch.from_numpy(x.detach().numpy().mean(0))  # here
        mean = mean.to(x).type_as(x)
        mean = torch.broadcast_tensors(mean, x)[0].expand_as(x)
        return x * mean

    return around(through_numpy)


def wrong_decorated():
    @torch.no_grad()  # here
    def spread(x):
        return x.std()

    return around(lambda x: x / spread(x))


def wrong_inference_mode():
    def scaled(x):
        with torch.inference_mode():  # here
            scale = x.abs().mean()
        return x * scale.clone()

    return around(scaled)


def wrong_in_one_round_of_a_loop():
    def recurrent(x):
        state = x
        for time in range(4):
            state = (state + x).sin()
            if time == 2:
                state = state.detach()  # here
        return state

    return around(recurrent)


def wrong_two_cuts():
    def normalise(x):
        x = x - x.mean(-1, keepdim=True).detach()  # here
        return x / (1 + x.var(-1, keepdim=True).detach())  # here

    return around(normalise)


def wrong_cut_under_a_checkpoint():
    def block(x):
        return x * x.cos().detach()  # here

    return around(lambda x: checkpoint(block, x, use_reentrant=False))


def wrong_cut_under_autocast():
    weight = torch.randn(4, 4)

    def block(x):
        with torch.autocast("cpu"):
            return (x @ weight * x.detach()).float()  # here

    return around(block)


def wrong_cut_in_a_library():
    """functional.py(.|\n)*this line leads there"""
    return around(lambda x: F.gumbel_softmax(x, hard=True))  # here


def wrong_small_error_in_a_rule():
    """the custom gradient of Sine is wrong"""

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x.sin()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, dy):  # here
            return 1.02 * dy * ctx.saved_tensors[0].cos()

    return around(Sine.apply)


def wrong_second_argument_of_a_rule():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, dy):  # here
            return dy * ctx.saved_tensors[1], None

    return around(lambda x: Product.apply(x, x.cos()))


def wrong_rule_of_a_library_op():
    @torch.library.custom_op("places::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    def backward(ctx, dy):  # here
        return dy

    double.register_autograd(backward)
    return around(double)


def wrong_hook_on_a_parameter():
    """a hook changes the gradient"""
    layer = nn.Linear(4, 4)
    layer.weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))  # here
    return around(layer)


def wrong_hook_on_a_module():
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda module, gradients, _: (2 * gradients[0],))  # here
    return around(layer)


def wrong_nan_behind_a_mask():
    """makes a NaN"""

    def masked_power(x):
        power = x**1.5  # here
        return power.masked_fill(x < 0, 0)

    return around(masked_power)


def wrong_nan_of_a_distance():
    def distances(x):
        squares = (x[:, None] - x).square().sum(-1)
        return squares.sqrt()[:, :4]  # here

    return around(distances)


def wrong_write_to_a_saved_input():
    """saved for the backward pass"""

    def spoiled(x):
        h = 2 * x
        y = h.sin()
        h[0] = 0  # here
        return y + h

    return around(spoiled)


def wrong_cut_among_batch_norms():
    class Block(torch.nn.Module):
        def __init__(self, is_cut):
            super().__init__()
            self.is_cut, self.norm, self.linear = is_cut, torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)

        def forward(self, x):
            h = self.linear(self.norm(x).tanh())
            return x + (h.detach() if self.is_cut else h)  # here

    return torch.nn.Sequential(*(Block(number == 2) for number in range(4))), (torch.randn(5, 4),), {}


def wrong_write_that_autograd_misses():
    def spoiled(x):
        y = x.exp()
        result = y + 0
        y.detach().numpy()[:] = 1  # here
        return result

    return around(spoiled)


def wrong_cut_that_no_mode_sees():
    """no line could be confirmed; a value leaves the graph unseen, and comes back at torch_places.py"""
    return around(lambda x: x * torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)))


if torch.__version__ < "2.5":  # There, a mode does see it.
    del wrong_cut_that_no_mode_sees


def straight_through(x):
    return x + (x.round() - x).detach()


def right_stop_by_name():
    """held constant, as meant"""
    return around(straight_through, stops=["straight_through"])


def right_stop_in_what_it_calls():
    def outer(x):
        return straight_through(x) * x.std().item()

    return around(outer, stops=["outer"])


def right_stop_in_bfloat16():
    return around(straight_through, torch.bfloat16, stops="all")


def right_stop_at_second_order():
    return around(straight_through, torch.float64, stops="all", order=2)


def wrong_cut_beside_a_stop():
    return around(lambda x: straight_through(x) + x.mean().detach(), stops=["straight_through"])  # here


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):  # here
        return -dy


def right_rule_by_name():
    """linear map"""
    return around(Reverse.apply, stops=["Reverse"])


def wrong_all_covers_no_rule():
    """custom gradient of Reverse"""
    return around(Reverse.apply, stops="all")


def right_surrogate_with_a_cut():
    return Reverse.apply, (torch.randn(5),), {"surrogate": lambda x: (2 * x).detach() - x}
