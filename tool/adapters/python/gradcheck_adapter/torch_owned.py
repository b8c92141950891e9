"""The parameters and buffers of PyTorch code."""

from __future__ import annotations

from typing import Any

import torch

from .framework import Function, Native
from .owned import Owned, reachable


class TorchOwned(Owned):
    """A parameter gets new values through `.data`, which reaches every reference to it and leaves its own
    memory alone. A module gets a copy of its buffers for each call."""

    def __init__(self, function: Any, taken: list[str]) -> None:
        super().__init__(function, taken)
        self.saved: dict[int, tuple[Native, Native, Native, bool]] = {}
        self.modules: dict[int, tuple[Any, dict[str, Any], dict[str, Native]]] = {}
        self.generators: dict[int, tuple[Any, Native]] = {}
        self.constants: dict[int, tuple[Native, Native]] = {}
        self.wider: dict[Any, Any] = {}
        self.hides_parameters = False

        def is_wanted(value: Any) -> bool:
            return isinstance(value, (torch.nn.Module, torch.Generator, torch.Tensor))

        for path, found in reachable(function, is_wanted):
            if isinstance(found, torch.nn.Module):
                self.adopt_module(path, found)
            elif isinstance(found, torch.Generator):
                self.generators[id(found)] = found, found.get_state()
            else:
                self.adopt(path, "", found)

    def adopt_module(self, path: str, module: Any) -> None:
        for part in module.modules():
            if not isinstance(part, torch.jit.ScriptModule):
                self.modules.setdefault(id(part), (part, dict(vars(part)), dict(part._buffers)))
        for name, parameter in module.named_parameters():
            self.adopt(path, name, parameter)

    def adopt(self, path: str, name: str, tensor: Native) -> None:
        is_plain = tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
        is_trainable = tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        if id(tensor) in self.saved or not (
            is_trainable and is_plain and tensor.is_leaf and (tensor.is_floating_point() or tensor.is_complex())
        ):
            return
        self.saved[id(tensor)] = tensor, tensor.data, tensor.grad, tensor.requires_grad
        if tensor.requires_grad:
            self.add(path, name, tensor)

    def keep_used(self, run: Function) -> None:
        from torch.overrides import TorchFunctionMode

        met: dict[int, Native] = {}
        made: dict[int, Native] = {}
        constants = self.constants

        def tensors_in(value: Any) -> list[Native]:
            if isinstance(value, (list, tuple)):
                return [tensor for item in value for tensor in tensors_in(item)]
            return [value] if isinstance(value, torch.Tensor) else []

        class Watcher(TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                for tensor in tensors_in([args, list((kwargs or {}).values())]):
                    if id(tensor) not in made and id(tensor) not in met:
                        met[id(tensor)] = tensor
                        if not tensor.requires_grad and tensor.layout == torch.strided and not tensor.is_inference():
                            constants.setdefault(id(tensor), (tensor, tensor.clone()))
                result = op(*args, **(kwargs or {}))
                made.update((id(tensor), tensor) for tensor in tensors_in(result) if id(tensor) not in met)
                return result

        def leaves_of_one_run() -> dict[int, Native]:
            met.clear()
            first = torch.ones((), requires_grad=True).neg().grad_fn._sequence_nr()
            with Watcher():
                outputs = run()
            # TorchScript and C++ pass the mode by, but not the graph. Older nodes belong to the caller.
            nodes: list[Any] = [getattr(y, "grad_fn", None) for y in outputs]
            visited, in_graph = set(), {}
            while nodes:
                node = nodes.pop()
                if hasattr(node, "variable"):
                    in_graph[id(node.variable)] = node.variable
                elif node is not None and node not in visited and node._sequence_nr() > first:
                    visited.add(node)
                    nodes += [parent for parent, _ in node.next_functions]
            leaves = {key: x for key, x in {**met, **in_graph}.items() if x.requires_grad and x.is_leaf}
            self.hides_parameters = any(key in self.saved and key not in in_graph for key in leaves)
            return leaves

        used = leaves_of_one_run()
        if any(key not in self.saved for key in used):
            # A leaf that the function makes itself is another one each time.
            again = leaves_of_one_run()
            for key in [key for key in used if key in again]:
                self.adopt("", "", used[key])
        self.keep_only(used)

    def value(self, name: str) -> Native:
        return self.saved[id(self.parameters[name])][1]

    def bound_value(self, name: str) -> Native:
        return self.value(name).to(self.parameters[name].dtype)

    def bind(self, inputs: dict[str, Native], wrt: list[str]) -> dict[str, Native]:
        if not self.saved and not self.modules:
            return inputs
        given = {id(tensor): name for name, tensor in self.parameters.items() if name in inputs}
        dtypes = {tensor.dtype for tensor in inputs.values() if tensor.is_floating_point()}
        # What is not an input follows the inputs: into float64, or wherever the parameters have gone.
        self.wider = (
            dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float64)
            if dtypes == {torch.float64}
            else {}
        )
        self.wider.update({self.saved[key][1].dtype: inputs[name].dtype for key, name in given.items()})
        wanted = {id(self.parameters[name]) for name in wrt if name in self.parameters}
        for key, (tensor, data, _, _) in self.saved.items():
            tensor.grad = None
            tensor.data = (
                inputs[given[key]] if key in given else data.to(self.wider.get(data.dtype, data.dtype), copy=True)
            )
            tensor.requires_grad_(key in wanted)
        if wanted and self.hides_parameters:
            # A reentrant checkpoint gives its parameters a gradient only if one of its arguments takes one.
            for name in inputs.keys() - given.values():
                inputs[name].requires_grad_(inputs[name].is_floating_point())
        return {**inputs, **{name: self.parameters[name] for name in given.values()}}

    def start(self, inputs: dict[str, Native]) -> None:
        torch.clear_autocast_cache()  # It would go on serving the parameters' earlier values.
        for module, attributes, buffers in self.modules.values():
            vars(module).update(attributes)
            for name, buffer in buffers.items():
                module._buffers[name] = (
                    None if buffer is None else buffer.to(self.wider.get(buffer.dtype, buffer.dtype), copy=True)
                )
        for generator, state in self.generators.values():
            generator.set_state(state)

    def restore(self) -> None:
        self.start({})
        for module, attributes, buffers in self.modules.values():
            for name in vars(module).keys() - attributes.keys():
                del vars(module)[name]
            module._buffers.update(buffers)
        for tensor, data, gradient, requires_grad in self.saved.values():
            tensor.grad = None
            tensor.data = data
            tensor.requires_grad_(requires_grad).grad = gradient
        for key, (tensor, values) in self.constants.items():
            if key not in self.saved and tensor.shape == values.shape and not torch.equal(tensor, values):
                tensor.data.copy_(values)
