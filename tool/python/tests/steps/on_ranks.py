"""Training steps on four ranks, model-written, and labelled as those of alone.py are."""

import functools

import torch
import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
import torch.nn.functional as F
from alone import convnet, mlp, stepping
from step_models import Transformer, spread, step_of
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

RANKS = 4


@functools.cache
def mesh():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))


def own(*shape, seed=None):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1 + (dist.get_rank() if seed is None else seed)))


def meshed(before=lambda model: None, after=lambda model: None, **options):
    model = Transformer(words=11, width=8, head=2, depth=1, length=4)
    before(model)
    after(spread(model, mesh(), **options))
    return step_of(model, 2, mesh()["data"].get_local_rank()), model, {}


def right_fsdp_over_tensor_parallelism():
    return meshed()


def right_fsdp_in_mixed_precision():
    return meshed(mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))


def wrong_fsdp_sums():
    """2 times too large"""

    def sums(model):
        for module in (model, *model.blocks):
            module.set_force_sum_reduction_for_comms(True)
            module.set_gradient_divide_factor(1)

    return meshed(after=sums)


def wrong_fsdp_leaves_a_norm_out():
    """disagree on norm.weight: the mean of their gradients is right"""
    model = Transformer(words=11, width=8, head=2, depth=1, length=4)
    spread(model, mesh(), ignored_params={model.norm.weight})
    return step_of(model, 2, mesh()["data"].get_local_rank()), model, {}


def wrong_fsdp_never_syncs_a_block():
    """blocks.0.* \\[missing_gradient"""
    return meshed(after=lambda model: model.blocks[0].set_requires_gradient_sync(False))


def wrong_tensor_parallel_branch_is_cut():
    """blocks.0"""

    def cut(module, args, result):
        return result.detach()  # here

    return meshed(after=lambda model: model.blocks[0].key.register_forward_hook(cut))


def wrong_one_shard_is_halved():
    """blocks.0.up.weight"""
    step, model, options = meshed()

    def spoiled():
        loss = step()
        model.blocks[0].up.weight.grad.to_local().div_(2 if dist.get_rank() == 3 else 1)
        return loss

    return spoiled, model, options


wrong_one_shard_is_halved.ranks = [3]


def right_hybrid_sharding_with_a_plain_loss():
    # Some shards of the last layer are empty.
    model, xs = nn.Sequential(mlp(), nn.Linear(4, 1)), own(2, 3, 6)
    fully_shard(model[0], mesh=mesh()), fully_shard(model, mesh=mesh())

    def step():
        for number, x in enumerate(xs):
            model.set_requires_gradient_sync(number == 1)
            (model(x).square().mean() / 2).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)

    return step, model, {"loss": lambda: model(xs).square().mean()}


def right_sequence_parallelism():
    model, whole = nn.Sequential(nn.LayerNorm(6), *mlp()), init_device_mesh("cpu", (RANKS,))
    layers = {"1": ColwiseParallel(input_layouts=Shard(1)), "3": RowwiseParallel(output_layouts=Replicate())}
    parallelize_module(model, whole, {"0": SequenceParallel(), **layers})
    x = own(2, 3, 6)
    return stepping(model, lambda: model(x).square().mean())


def right_ddp_with_buffers_views_and_an_unused_layer():
    inner, x = convnet().bfloat16(), own(4, 3, 12, 12).bfloat16()
    inner[0].unused = nn.Linear(2, 2).bfloat16()
    model = DistributedDataParallel(inner, gradient_as_bucket_view=True, find_unused_parameters=True)
    return stepping(model, lambda: model(x).square().mean())


def right_ddp_with_a_static_graph():
    model, x = DistributedDataParallel(nn.Sequential(mlp(), nn.Dropout()), static_graph=True), own(4, 6)
    return stepping(model, lambda: model(x).square().mean())


def wrong_ddp_hook():
    """0.9 times the true one"""
    inner, x = mlp(), own(4, 6)
    inner[0].weight.register_hook(lambda gradient: 0.9 * gradient)  # here
    model = DistributedDataParallel(inner)
    return stepping(model, lambda: model(x).square().mean())


def averaged(parameters, divisor=RANKS, group=None):
    for work in [dist.all_reduce(p.grad.div_(divisor), group=group, async_op=True) for p in parameters]:
        work.wait()


def wrong_summed_by_hand():
    """4 times too large, which is the number of ranks"""
    model, x = mlp(), own(4, 6)
    return stepping(model, lambda: model(x).square().mean(), lambda: averaged(model.parameters(), 1))


def wrong_gather_has_no_backward():
    """collective"""
    model, x = DistributedDataParallel(mlp()), own(2, 4, 6)

    def objective():
        queries, keys = model(x)
        parts = [torch.empty_like(keys) for _ in range(RANKS)]
        dist.all_gather(parts, keys.detach())  # here
        parts[dist.get_rank()] = keys
        return F.cross_entropy(queries @ torch.cat(parts).T, torch.arange(4) + 4 * dist.get_rank())

    return stepping(model, objective)


def wrong_statistic_is_reduced_in_place():
    """collective"""
    model, x = DistributedDataParallel(mlp()), own(4, 6)

    def objective():
        y = model(x)
        mean = y.mean(0) / RANKS
        dist.all_reduce(mean)  # here
        return (y - mean).tanh().sum()

    return stepping(model, objective)


def experts(divisor):
    model, x = nn.ModuleDict({"gate": nn.Linear(6, 6), f"expert{dist.get_rank()}": mlp()}), own(8, 6)
    gate, expert = model.values()
    expert[0].weight.data += own(16, 6) / 8

    def exchanged(rows):
        return differentiable.all_to_all_single(torch.empty_like(rows), rows)

    def reduce():
        averaged(gate.parameters())
        for parameter in expert.parameters():
            parameter.grad /= divisor

    return stepping(model, lambda: exchanged(expert(exchanged(gate(x)))).square().mean(), reduce, sharded=["expert*"])


def right_experts():
    return experts(RANKS)


def wrong_experts_are_not_divided():
    """expert(.|\n)*4 times too large, which is the number of ranks"""
    return experts(1)


class Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        dist.all_reduce(x := x.clone(), group=mesh()["tensor"].get_group())
        return x

    @staticmethod
    def backward(ctx, dy):
        return dy


def right_data_over_tensor_parallelism_by_hand():
    """ranks 0 and 2; ranks 1 and 3"""
    row, column = mesh().get_coordinate()
    weights = nn.ParameterList([own(6, 5, seed=column), own(5, 6, seed=column + 9)])
    x, reduce = own(4, 6, seed=row), lambda: averaged(weights, 2, mesh()["data"].get_group())
    return stepping(
        weights, lambda: Summed.apply((x @ weights[0]).tanh() @ weights[1]).square().mean(), reduce, sharded="*"
    )


def right_pipeline():
    rank, stage = dist.get_rank(), nn.Sequential(nn.Linear(6, 6), nn.Tanh())

    def step():
        x, dy = own(4, 6), torch.empty(4, 6)
        if rank:
            dist.recv(x, rank - 1)
        y = stage(x.requires_grad_())
        if rank < RANKS - 1:
            dist.send(y.detach(), rank + 1)
            dist.irecv(dy, rank + 1).wait()
            y.backward(dy)
        else:
            y.square().mean().backward()
        if rank:
            dist.send(x.grad, rank - 1)
        return RANKS * y.square().mean() if rank == RANKS - 1 else 0.0

    return step, stage, {"sharded": ["*"]}


def wrong_one_rank_throws():
    """on rank 2, the step raised KeyError"""
    model, x = DistributedDataParallel(mlp()), own(4, 6)
    return stepping(model, lambda: model(x).square().mean() + {0: 0, 1: 0, 3: 0}[dist.get_rank()])


wrong_one_rank_throws.ranks = [2]


def wrong_one_rank_skips_a_collective():
    """ranks 0, 2 and 3: waits in allreduce; rank 1: has finished the step"""
    model, x = mlp(), own(4, 6)
    return stepping(
        model, lambda: model(x).square().mean(), lambda: dist.get_rank() == 1 or averaged(model.parameters())
    )
