"""The parameters and buffers of PyTorch code. Repro scripts contain the source of these classes."""

from __future__ import annotations

from typing import Any

import torch

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.run.owned import Owned, reachable
from gradcheck_adapter.run.references import Place, References

from .sparse import TorchPattern


class Loan:
    """A tensor of the user's, and the double that calls get in its place. As for `Place`, slots hide it."""

    __slots__ = ("double", "original", "values")

    def __init__(self, original: Native) -> None:
        self.original = original
        with torch._C.DisableTorchFunctionSubclass():
            self.values = original.detach()
        self.double = self.dressed(self.values.new_empty(0)).requires_grad_(original.requires_grad)
        # These are part of the gradient. Those that run once it is accumulated, as DDP's do, belong to training.
        for hook in (original._backward_hooks or {}).values() if original.requires_grad else ():
            self.double.register_hook(hook)

    def dressed(self, values: Native) -> Native:
        if type(self.original) is not torch.Tensor:
            values = torch.Tensor._make_subclass(type(self.original), values)
        values.__dict__.update(vars(self.original))
        return values

    def copy(self, dtypes: dict[Any, Any]) -> Native:
        return self.values.to(dtypes.get(self.values.dtype, self.values.dtype), copy=True)


class SparseLoan(Loan):
    """Its double is the stored values, and each call gets a tensor that holds them."""

    __slots__ = ("attributes", "hooks", "pattern")

    def __init__(self, original: Native, name: str) -> None:
        self.pattern, values = TorchPattern.of(original)
        super().__init__(values)
        self.original, self.pattern.name = original, name
        self.attributes, self.hooks = vars(original), original._backward_hooks or {}

    def assembled(self) -> Native:
        tensor = self.pattern.holding(self.double)
        tensor.__dict__.update(self.attributes)
        for hook in self.hooks.values() if tensor.requires_grad else ():
            tensor.register_hook(hook)
        return tensor


def is_plain(tensor: Native) -> bool:
    """Whether its values lie in its own storage, in a dtype that calls can be given."""
    return (
        tensor.layout == torch.strided
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not (torch.nn.parameter.is_lazy(tensor) or tensor.is_nested or tensor.is_quantized or tensor.is_meta)
        and not (tensor.is_floating_point() and tensor.element_size() == 1)
    )


class TorchOwned(Owned):
    """Every reference to a parameter or a buffer leads to a double for the time of a call, as under
    `functional_call`, but in closures and containers too, and until the backward pass is over."""

    helpers = (Place, References, Loan, SparseLoan, is_plain)

    def __init__(self, function: Any, taken: list[str]) -> None:
        super().__init__(function, taken)
        self.references = References()
        self.loans: dict[int, Loan] = {}  # Of what may take a gradient.
        self.sparse: dict[int, Any] = {}  # Those of them that are SparseLoans.
        self.buffers: dict[int, Loan] = {}
        self.paths: dict[int, str] = {}
        self.modules: dict[int, tuple[Any, dict[str, Any]]] = {}
        self.generators: dict[int, tuple[Any, Native]] = {}
        self.constants: dict[int, Any] = {}  # Snapshots of the other tensors that a run has met.
        self.written: list[Any] = []
        self.wider: dict[Any, Any] = {}
        self.hides_parameters = False
        self.usage: Any = None

        def is_wanted(value: Any) -> bool:
            return isinstance(value, (torch.nn.Module, torch.Generator, torch.Tensor))

        holders: list[Any] = []
        for path, found in reachable(function, is_wanted, holders, torch.nn.Module):
            if isinstance(found, torch.nn.Module):
                self.adopt_module(path, found)
            elif isinstance(found, torch.Generator):
                self.generators.setdefault(id(found), (found, found.get_state()))
            else:
                self.adopt(path, "", found)
        self.references.search(holders)
        for module, _ in self.modules.values():
            self.references.search([module, module._parameters, module._buffers])

    def adopt_module(self, path: str, module: Any) -> None:
        if id(module) in self.modules:
            return
        for name, parameter in module.named_parameters():
            self.adopt(path, name, parameter)
        for buffer in module.buffers():
            if buffer.requires_grad or torch.nn.parameter.is_lazy(buffer):
                self.adopt(path, "", buffer)
            elif is_plain(buffer) and id(buffer) not in self.buffers:
                self.buffers[id(buffer)] = Loan(buffer)
                self.references.doubles[id(buffer)] = self.buffers[id(buffer)].double
        for part in module.modules():
            self.modules.setdefault(id(part), (part, dict(vars(part))))
            if not isinstance(part._buffers, dict):  # TorchScript holds them in C++.
                self.adopt_scripted(part)

    def adopt_scripted(self, module: Any) -> None:
        import functools

        for name, tensor in [*module._parameters.items(), *module._buffers.items()]:
            self.references.places[id(module), name] = Place(functools.partial(module._c.setattr, name), tensor)

    def adopt(self, path: str, name: str, tensor: Native) -> None:
        self.paths.setdefault(id(tensor), f"{path}.{name}".strip("."))
        self.is_unbuilt = self.is_unbuilt or torch.nn.parameter.is_lazy(tensor)
        is_trainable = tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        is_sparse = "sparse" in str(tensor.layout) and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if id(tensor) in self.loans or not (is_trainable and (is_sparse or is_plain(tensor))):
            return
        self.loans[id(tensor)] = SparseLoan(tensor, self.paths[id(tensor)]) if is_sparse else Loan(tensor)
        if is_sparse:
            self.sparse[id(tensor)] = self.loans[id(tensor)]
        self.references.doubles[id(tensor)] = self.loans[id(tensor)].double
        # The result of an earlier call, kept in an attribute, counts only once it is seen to be used.
        if tensor.requires_grad and tensor.is_leaf:
            self.add(path, name, self.loans[id(tensor)])

    def original(self, name: str) -> Native:
        return self.parameters[name].original

    def claim(self, name: str, tensor: Native) -> None:
        if loan := self.loans.get(id(tensor)):
            self.parameters = {key: other for key, other in self.parameters.items() if other is not loan}
            self.parameters[name] = loan

    def keep_used(self, run: Function) -> None:
        from .usage import Usage

        def strangers_of_a_run() -> tuple[Usage, list[Native]]:
            self.bind({}, list(self.parameters))
            for loan in self.loans.values():
                loan.double.requires_grad_(loan.original.requires_grad)
            usage = self.usage = Usage(self.constants, doubles)
            try:
                usage.watch(run)
            finally:
                self.usage = None
                self.written = [snapshot for snapshot in self.constants.values() if snapshot.put_back()]
                self.restore()
            return usage, [tensor for key, tensor in usage.trainable.items() if key not in doubles]

        doubles = {id(loan.double) for loan in self.loans.values()}
        usage, strangers = strangers_of_a_run()
        if strangers:
            # A leaf that the function makes itself is another one each time.
            again = strangers_of_a_run()[0].trainable
            strangers = [tensor for tensor in strangers if id(tensor) in again]
            del again
        if strangers:
            usage.trainable.clear()
            for tensor in strangers:
                self.adopt("", "", tensor)
            doubles = {id(loan.double) for loan in self.loans.values()}
            self.references.search_everywhere(strangers)
            known = {id(tensor) for tensor in strangers}
            usage, strangers = strangers_of_a_run()
            self.unchecked = [
                self.paths[id(tensor)] or f"a parameter of shape {list(tensor.shape)}"
                for tensor in strangers
                if id(tensor) in known
            ]
        used = [loan for loan in self.loans.values() if id(loan.double) in usage.trainable]
        self.hides_parameters = any(id(loan.double) not in usage.in_graph for loan in used)
        self.keep_only({id(loan) for loan in used})
        for loan in used:
            if not loan.original.is_leaf:
                self.add(self.paths[id(loan.original)], "", loan)

    def made_afresh(self, make: Function) -> dict[str, Native]:
        made: dict[str, Native] = self.usage.unwatched(make) if self.usage else make()
        return made

    def value(self, name: str) -> Native:
        return self.parameters[name].values

    def bound_value(self, name: str) -> Native:
        return self.parameters[name].copy(self.wider)

    def bind(self, inputs: dict[str, Native], wrt: list[str]) -> dict[str, Native]:
        if not self.loans and not self.modules:
            return self.tracked(inputs, wrt)
        given = {id(loan): name for name, loan in self.parameters.items() if name in inputs}
        dtypes = {tensor.dtype for tensor in inputs.values() if tensor.is_floating_point()}
        # What is not an input follows the inputs: into float64, or wherever the parameters have gone.
        if inputs:
            narrow = [torch.float32, torch.float16, torch.bfloat16] if dtypes == {torch.float64} else []
            self.wider = dict.fromkeys(narrow, torch.float64)
            self.wider.update({self.parameters[name].values.dtype: inputs[name].dtype for name in given.values()})
        wanted = {id(self.parameters[name]) for name in wrt if name in self.parameters}
        tracks_all = self.tracks_all or (self.hides_parameters and bool(wrt))
        for loan in self.loans.values():
            double, name = loan.double, given.get(id(loan))
            double.grad = None
            double.data = loan.copy(self.wider) if name is None else inputs[name]
            double.requires_grad_(id(loan) in wanted or (tracks_all and loan.original.requires_grad))
        return self.tracked({**inputs, **{name: self.parameters[name].double for name in given.values()}}, wrt)

    def tracked(self, inputs: dict[str, Native], wrt: list[str]) -> dict[str, Native]:
        """A reentrant checkpoint gives its parameters a gradient only if one of its arguments takes one, so there
        all that takes one in the user's call goes on doing so."""
        names: Any = self.always_tracked if wrt else ()
        if self.tracks_all or (self.hides_parameters and wrt):
            names = inputs.keys() - self.parameters.keys() if self.as_called is None else self.as_called
        for name in names:
            if name in inputs and (inputs[name].is_floating_point() or inputs[name].is_complex()):
                inputs[name].requires_grad_()
        return inputs

    def reset(self) -> None:
        torch.clear_autocast_cache()  # It would go on serving the parameters' earlier values.
        for module, attributes in self.modules.values():
            members = vars(module)
            if len(members) != len(attributes):
                for name in members.keys() - attributes.keys():
                    del members[name]
            members.update(attributes)
        for generator, state in self.generators.values():
            generator.set_state(state)

    def start(self, inputs: dict[str, Native]) -> None:
        self.reset()
        for snapshot in self.written:
            snapshot.put_back()
        for key, loan in self.buffers.items():
            self.references.doubles[key] = loan.dressed(loan.copy(self.wider))
        for key, loan in self.sparse.items():
            self.references.doubles[key] = loan.assembled()
        self.references.install()
        for module, _ in self.modules.values():
            if isinstance(module, torch.nn.parallel.DistributedDataParallel):
                vars(module)["forward"] = module.module  # Its own would call on the other ranks.

    def restore(self) -> None:
        self.reset()
        self.references.restore()
        for snapshot in self.constants.values():
            snapshot.put_back()
