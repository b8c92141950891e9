"""Answers the tool's requests."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import NotCheckable, Suppressor, Unsupported, describe, let_through
from ..framework import NARROW_INTEGERS, Framework, Native
from ..frameworks import OUTLINES
from ..places.case import LoadedCase
from ..places.inquiry import Inquiry
from ..places.stops import BadStop
from ..prose import means
from ..repro import script
from ..wire.channel import PROTOCOL, Channel, Json, Payload
from ..wire.tensors import Value, decode, encode
from .binding import names_of
from .call import Call
from .owned import Owned
from .passes import Tensors
from .patterns import NotFiniteOutside
from .program import Program, UserOp, namespace_of
from .shared_graph import SharedGraph
from .sparse import Sparse
from .stacks import Stacks
from .transformed_call import TOOL_OF_WAY, TransformedCall, kind_of, way_of
from .user_file import imported_files
from .widening import Widening


def needs_64_bits(value: Value) -> bool:
    return value.dtype in ("float64", "complex128") or (
        value.dtype == "int64" and bool((value.array.astype(np.int32) != value.array).any())
    )


class Worker:
    def __init__(self, framework: Framework, user_ops: dict[str, UserOp], path: str) -> None:
        self.framework = framework
        self.path = path
        self.namespace = namespace_of(framework.preamble)  # The preamble may configure the framework.
        self.user_ops = user_ops
        self.file_is_wide = framework.is_wide()
        self.setting = ""
        self.values: dict[str, Value] = {}
        self.sparse = Sparse(framework.pattern)
        self.program = Program([], framework, user_ops, self.sparse)
        self.widening: Widening | None = None
        self.suppressor = Suppressor()
        self.stacks = Stacks(self.program, self.values, self.suppressor)
        self.case = LoadedCase(self.program, self.values, [])
        self.inquiry = Inquiry()
        self.has_places = OUTLINES[framework.name].has_places
        self.has_adjusted = self.has_probed = False
        self.first_error: BaseException | None = None
        self.is_literal = False
        self.holders: set[str] = set()  # The ops that have been seen to hold something constant.
        self.freers: set[str] = set()  # Those that free storage.
        self.trackers: set[str] = set()  # Those that differentiate their own inputs.
        self.built: set[str] = set()  # Those whose layers have been made to build their weights.

    def serve(self, channel: Channel) -> None:
        # Steps past the edge of a domain are routine here.
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.converse(channel)

    def converse(self, channel: Channel) -> None:
        channel.send(self.greeting())
        while frame := channel.receive():
            request, payload, out = frame
            if request["request"] == "load":
                reply = self.load(request, payload, out)
            elif request["request"] in ("run", "plan"):
                reply = self.run_as_loaded(request, payload, out)
                if self.program.python_seeds.end_request():
                    reply = self.run_as_loaded(request, payload, out)
            elif request["request"] == "place":
                reply = self.experiment(request, payload)
            elif request["request"] == "script":
                reply = self.write_script(request, payload)
            else:
                reply = self.answer_other(request)
            channel.send(reply, out)

    def run_as_loaded(self, request: Json, payload: Payload, out: Payload) -> Json:
        if self.widening is None:
            return self.run(request, payload, out)
        return self.widening.run(request, payload, lambda: self.run(request, payload, out))

    def as_loaded(self, work: Callable[[], Json]) -> Json:
        return self.widening.run_widened(False, work) if self.widening else work()

    def experiment(self, request: Json, payload: Payload) -> Json:
        sporadic = self.suppressor.sporadic
        reply = self.as_loaded(lambda: self.inquiry.answer(request, self.case.take(request, payload)))
        self.suppressor.sporadic = sporadic
        return reply

    def hold_stops(self, wrt: list[str]) -> Json:
        def attempt() -> Json:
            self.case.hold_stops(wrt)
            return {}

        def holds() -> Json:
            try:
                return self.as_loaded(attempt)
            except BadStop as error:
                return {"misuse": str(error)}

        # A call that throws will do so again in the check, which reports it.
        self.suppressor(lambda: self.program.run_within_coverage(self.fresh_inputs([])))
        reply = self.suppressor(holds)
        runs = None if reply is not None else self.suppressor(lambda: self.case.forward(self.values, wrt, None))
        if runs:
            return {"unsupported": "the call throws while its cuts are recorded, so its stops cannot be held"}
        return reply or {}

    def run(self, request: Json, payload: Payload, out: Payload) -> Json:
        if "runs" in request:
            earlier_error = self.first_error  # What goes wrong in a plan is run again on its own.
            reply = {"runs": [self.run(part, payload, out) for part in request["runs"]]}
            self.first_error = earlier_error
            return reply
        if "stacked" in request:
            return {"answers": [self.answer_stacked(request, payload, out)]}
        if error := self.suppressor.sporadic:
            # The tool repeats a call that throws, and so learns that this one does only now and then.
            self.suppressor.sporadic = None
            return {"answers": [{"error": self.failure(error, request["order"])}] * len(request["queries"])}
        if "share_graph" in request:
            return {"answers": self.answer_on_one_graph(request, payload, out)}
        return {"answers": [self.answer(request, query, payload, out) for query in request["queries"]]}

    def answer_stacked(self, request: Json, payload: Payload, out: Payload) -> Json:
        try:
            results = [encode(array, False, out) for array in self.stacks.results(request, payload)]
        except (Exception, SystemExit) as error:
            return {"error": self.failure(error, request["order"])}
        if self.suppressor.sporadic:
            return {"error": self.failure(self.suppressor.sporadic, request["order"])}
        return {"gradients" if request["order"] else "outputs": results}

    def answer_on_one_graph(self, request: Json, payload: Payload, out: Payload) -> list[Json]:
        answers = []
        try:
            graph = SharedGraph(self.program, self.values, request, request["queries"][0], payload)
            for outputs, gradients, mutated in graph.results():
                answer: Json = {"gradients": [self.encode_gradient(gradient, out) for gradient in gradients]}
                if request["outputs"]:
                    answer["outputs"] = [self.encode(output, out) for output in outputs]
                if mutated:
                    answer["mutated"] = mutated
                answers.append(answer)
        except (Exception, SystemExit) as error:
            return [{"error": self.failure(error, 1)}] * len(request["queries"])
        return answers

    def answer_other(self, request: Json) -> Json:
        return {}

    def script_setting(self) -> str:
        """What a script runs before its case."""
        return self.setting

    def greeting(self) -> Json:
        framework = self.framework
        ops: Json = {
            name: {
                "call": row.call,
                "dtypes": framework.row_dtypes or framework.dtypes,
                "negative_index": row.negative,
                "large_index": row.large,
            }
            for name, row in framework.rows.items()
        }
        for name in self.user_ops:
            if framework.vjp is None and name.endswith("_vjp"):
                continue
            # Python's indexing wraps; beyond that, a function may do what its framework does.
            row = framework.rows.get(name)
            negative, large = (row.negative, row.large) if row else ((), ())
            ops[name] = {
                "call": name,
                "user": True,
                "negative_index": ["wrap", *negative, "unspecified"],
                "large_index": [*large, "unspecified"],
            }
        return {
            "protocol": PROTOCOL,
            "name": framework.name,
            "version": framework.version,
            "dtypes": [*framework.dtypes, *NARROW_INTEGERS, *framework.complex_dtypes],
            "order": 2 if framework.vjp else 1,
            "formats": self.sparse.kind.formats,
            "layouts": framework.view is not None,
            "ways": [*framework.ways, *(way for way, tool in TOOL_OF_WAY.items() if tool in framework.tools)],
            "files": imported_files() if self.path else [],
            "plans": framework.pullback is not None,
            "shared_memory": True,
            "widens": framework.widener is not None,
            "stops": self.has_places,
            "places": self.has_places,
            "ops": ops,
            **framework.traits,
        }

    def load(self, request: Json, payload: Payload, out: Payload) -> Json:
        views = {name: decode(tensor, payload) for name, tensor in request["inputs"].items()}
        self.values = {name: Value(view.array.copy(), view.dtype) for name, view in views.items()}
        self.has_adjusted = self.has_probed = False
        self.is_literal = request.get("literal", False)
        self.program.owned.restore()
        try:
            self.sparse.load(request, payload)
            self.open_program(request["nodes"])
            if self.program.owned.is_unbuilt and not self.program.was_unbuilt and self.path:
                self.build_layers(request["nodes"])
        except Unsupported as error:
            return {"unsupported": str(error)}
        narrow_dtypes = request.get("narrow_dtypes")
        self.widening = Widening(self.program, self.values, narrow_dtypes, self.suppressor) if narrow_dtypes else None
        misfits = [misfit for step in self.program.steps if (misfit := step.misfit())]
        # A decorator may make a signature untrue.
        if misfits and self.suppressor(lambda: self.program(self.fresh_inputs([]))) is None:
            return {"misuse": misfits[0]}
        steps = self.program.steps
        reply: Json = {"calls": [step.call for step in steps]}
        for accuracy in [self.framework.accuracy, *(step.row.accuracy for step in steps if step.row)]:
            if accuracy:
                reply["accuracy"] = accuracy
        owned = self.program.owned
        parameters = owned.parameters.keys()
        # A parameter is one tensor of its own, and no argument of the function.
        if any(
            source in parameters and source != name or name in parameters and source != name
            for node in request["nodes"]
            for name, source in node["inputs"].items()
        ):
            return {"unsupported": "a parameter cannot share its tensor with another input"}
        if request.get("parameters") and parameters and not parameters & self.values.keys():
            reply["parameters"] = self.offer_parameters(out)
        if owned.as_called is not None:
            reply["as_called"] = owned.as_called
        if any(step.op in self.holders for step in steps):
            # What is held comes from the case's own point, and the next call may be at another.
            self.suppressor(lambda: self.program.run_within_coverage(self.fresh_inputs([])))
        self.case = LoadedCase(self.program, self.values, request.get("stops", []))
        if self.case.stops and self.has_places and self.program.is_users and "parameters" not in reply:
            reply.update(self.hold_stops(request["wrt"]))
        return reply

    def open_program(self, nodes: list[Json]) -> None:
        program = Program(nodes, self.framework, self.user_ops, self.sparse)
        if nodes == self.program.nodes:  # A case that is loaded again may never be run at its own point.
            program.seed = self.program.seed
        self.program = program
        self.stacks = Stacks(program, self.values, self.suppressor)
        if self.is_literal:
            program.holding = None
        program.frees_storage = any(step.op in self.freers for step in program.steps)
        program.owned.tracks_all = any(step.op in self.trackers for step in program.steps)
        program.was_unbuilt = any(step.op in self.built for step in program.steps)
        if self.framework.setting:
            is_wide = not program.is_users or self.file_is_wide or any(map(needs_64_bits, self.values.values()))
            self.setting = self.framework.setting(is_wide)
            exec(self.setting, self.namespace)

    def build_layers(self, nodes: list[Json]) -> None:
        """Calls the op as its author first would. Inputs that it does not take may name the weights to come."""
        program = self.program
        program.owned = Owned(None, [])
        for step in program.steps:
            names = names_of(step.function) if step.row is None and not step.nests else None
            step.sources = {name: source for name, source in step.sources.items() if not names or name in names}
        narrow = {
            name: Value(array, "float32" if dtype == "float64" else dtype)
            for name, (array, dtype) in self.values.items()
        }
        if self.suppressor(lambda: program({name: self.framework.tensor(*value) for name, value in narrow.items()})):
            self.built.update(step.op for step in program.steps if step.row is None)
        self.open_program(nodes)

    def offer_parameters(self, out: Payload) -> Json:
        owned, named = self.program.owned, dict(self.program.owned.parameters)

        def find_used() -> None:
            inputs = self.fresh_inputs(list(named))
            owned.keep_used(lambda: self.program(inputs))

        try:
            with contextlib.suppress(NotCheckable):
                self.suppressor(find_used)  # If that throws, all are offered.
            return {name: self.encode(owned.bound_value(name), out) for name in owned.parameters if name in named}
        finally:
            owned.restore()

    def write_script(self, request: Json, payload: Payload) -> Json:
        if request["assertion"]["kind"] not in ("crash", "timeout") and self.program.is_users:
            self.answer(request, request["queries"][0], payload, Payload())  # It settles how the op is called.
        return {"script": script.write(self.program, self.path, self.script_setting(), self.values, request, payload)}

    def answer(self, request: Json, query: Json, payload: Payload, out: Payload) -> Json:
        if way_of(request):
            return self.answer_in_a_way(request, query, payload, out)
        answer = self.attempt(request, query, payload, out)
        if "error" not in answer or not self.program.is_users:
            return answer
        if not query["edits"] and not self.has_probed and self.finds_a_habit(request["order"]):
            return self.answer(request, query, payload, out)
        if request["order"] == 0 or self.has_adjusted:
            return answer
        # The function may be meant to be called another way than its signature shows.
        self.has_adjusted = True
        bindings = [step.binding for step in self.program.steps]
        if self.framework.counts_positionals:
            self.program.pass_attributes_by_keyword()
        found_writes = self.find_declared_writes(request["wrt"])
        if not found_writes and bindings == [step.binding for step in self.program.steps]:
            return answer
        again = self.attempt(request, query, payload, out)
        if "error" in again and not found_writes:
            for step, binding in zip(self.program.steps, bindings):
                step.binding = binding
            return answer
        return again

    def finds_a_habit(self, order: int) -> bool:
        """After a plain call has thrown: whether the op needs what such calls do not give. It then gets that."""
        program, frees_storage = self.program, self.framework.frees_storage
        if not frees_storage:
            return False
        self.has_probed, parameters = True, list(program.owned.parameters)
        ops = {step.op for step in program.steps}
        if not program.frees_storage and frees_storage(program, self.fresh_inputs(parameters), set(parameters)):
            self.freers |= ops
            program.frees_storage, self.first_error = True, None
            return True
        if order > 0 or program.owned.tracks_all or not isinstance(program.owned, self.framework.owned):
            return False
        if self.suppressor(lambda: program(self.fresh_inputs([]))) is None:
            program.owned.tracks_all = True
            program.owned.tracks_all = self.suppressor(lambda: program(self.fresh_inputs([]))) is not None
        if program.owned.tracks_all:
            self.trackers |= ops
            self.first_error = None
        return program.owned.tracks_all

    def answer_in_a_way(self, request: Json, query: Json, payload: Payload, out: Payload) -> Json:
        try:
            outputs, gradients = TransformedCall(self.program, self.values, request, query, payload).run()
            return {
                "outputs": [self.encode(output, out) for output in outputs if request["outputs"]],
                "gradients": [self.encode_gradient(gradient, out) for gradient in gradients],
            }
        except Unsupported as error:
            return {"error": {"kind": "unsupported", "message": str(error)}}
        except (Exception, SystemExit) as error:
            self.first_error = self.first_error or (error if way_of(request) == "forward" else None)
            return {"error": {**self.failure(error, request["order"]), "kind": kind_of(error, self.framework, request)}}

    def attempt(self, request: Json, query: Json, payload: Payload, out: Payload) -> Json:
        answer: Json = {}
        try:
            call = Call(self.program, self.values, request, query, payload)
        except ValueError as error:
            let_through(error)
            return {"error": {"kind": "unsupported", "message": str(error)}}
        try:
            gradients: list[Native] = []
            if request["order"] > 0:
                outputs, gradients = call.differentiate(self.program)
            elif query["edits"]:
                outputs = self.program.evaluate(call.inputs)
            else:
                outputs = self.program.run_within_coverage(call.inputs)
                answer.update(self.remarks())
            if request["outputs"] and (not request["order"] or query is request["queries"][0]):
                answer["outputs"] = [self.encode(output, out) for output in outputs]
            if gradients:
                answer["gradients"] = [self.encode_gradient(gradient, out) for gradient in gradients]
            if request.get("inspect") and not self.widening:
                answer.update(self.inspect(request["wrt"]))
        except Unsupported as error:
            return {"error": {"kind": "unsupported", "message": str(error)}}
        except (Exception, SystemExit) as error:
            answer = {"error": self.failure(error, request["order"])}
            self.first_error = self.first_error or (None if query["edits"] else error)
        if self.program.other_meaning:
            answer["other_meaning"] = self.program.other_meaning
        if self.framework.has_mutable_tensors and not query["edits"]:
            answer.update(self.account_for_writes(call))
        return answer

    def remarks(self) -> Json:
        program, remarks = self.program, {}
        for step in program.steps:
            remarks.update(step.row is None and self.user_ops[step.op].remarks or {})
        if program.frees_storage:
            remarks["notes"] = [*remarks.get("notes", ()), "the op frees storage, so it was given copies"]
        if self.sparse.has_results:
            self.holders.update(step.op for step in program.steps)
            remarks["notes"] = [*remarks.get("notes", ()), *self.sparse.notes()]
        if self.case.notes:
            remarks["notes"] = [*remarks.get("notes", ()), *self.case.notes]
        if program.held:
            self.holders.update(step.op for step in program.steps)
            remarks["held"] = True
            remarks["notes"] = [*remarks.get("notes", ()), *program.held.notes]
        if program.owned.unchecked:
            remarks["doubt"] = (
                f"the gradient of {', '.join(program.owned.unchecked)} cannot be checked: only a dense or sparse tensor of"
                " 16 bits or more, which Python code refers to, can be given other values"
            )
        return remarks

    def fresh_inputs(self, wrt: list[str]) -> Tensors:
        inputs = {name: self.framework.tensor(*value) for name, value in self.values.items()}
        return self.program.owned.bind(self.program.dressed(inputs), wrt)

    def inspect(self, wrt: list[str]) -> Json:
        framework, inputs = self.framework, self.fresh_inputs(wrt)
        if not wrt:
            if framework.draws_random and framework.draws_random(lambda: self.program(inputs)):
                return {"random": True}
            draws = [[framework.to_numpy(y).tobytes() for y in self.program(self.fresh_inputs([]), k)] for k in (0, 1)]
            return {"random": draws[0] != draws[1]}
        if not (constant_outputs := framework.constant_outputs):
            return {}
        xs = [inputs[name] for name in wrt]
        # If recording fails, the backward pass that follows will say so.
        found = self.suppressor(
            lambda: constant_outputs(lambda *xs: self.program({**inputs, **dict(zip(wrt, xs))}), xs)
        )
        return {} if found is None else {"constant_outputs": found}

    def find_declared_writes(self, names: list[str]) -> bool:
        """Adds those of the inputs that the op changes with the framework's knowledge. True if there are any."""
        known, follows_write = self.program.declared_writes, self.framework.follows_write
        count = len(known)

        def is_followed(name: str) -> bool:
            inputs = self.fresh_inputs([])
            return bool(follows_write and follows_write(lambda x: self.program({**inputs, name: x}), inputs[name]))

        for name in dict.fromkeys(names):
            if (
                follows_write
                and self.program.is_users
                and name in self.values.keys() - known - self.program.owned.parameters.keys()
            ):
                if self.suppressor(functools.partial(is_followed, name)):
                    known.append(name)
        return len(known) > count

    def account_for_writes(self, call: Call) -> Json:
        mutated = call.mutated()
        if not mutated and not self.program.declared_writes:
            return {}
        if mutated and call.request["order"] == 0:
            self.find_declared_writes(mutated)
        declared = self.program.declared_writes
        account: Json = {"mutated": [name for name in mutated if name not in declared], "declared_writes": declared}
        if account["mutated"] and call.request["order"] > 0:
            # The forward pass may write only while it is recorded.
            again = Call(self.program, self.values, call.request, call.query, call.payload)
            written: list[str] = []

            def forward(inputs: Tensors, seed: int = 0) -> list[Native]:
                outputs = self.program(inputs, seed)
                written.extend(again.mutated())
                return outputs

            try:
                if self.framework.vjp is None:
                    forward(again.inputs)
                else:
                    again.differentiate(forward)
            except Exception as error:
                let_through(error)  # The write is a finding either way.
            account["mutated_by_forward"] = sorted(set(written))
        return account

    def failure(self, error: BaseException, order: int) -> Json:
        let_through(error)
        if isinstance(error, NotFiniteOutside):
            return {"kind": "non_finite_gradient", "message": str(error), "input": error.input}
        message = f"{type(error).__name__}: {error}".strip()
        is_missing = means(error, "no_gradient", self.framework.phrases)
        kind = "forward" if order == 0 else "no_gradient" if is_missing else "gradient"
        return {
            "kind": kind,
            "message": message[:2000],
            "traceback": describe(error)[-6000:] if self.program.is_users else "",
            "slip": isinstance(error, (NameError, AttributeError, ImportError)),
        }

    def encode(self, tensor: Native, out: Payload) -> str:
        array = self.framework.to_numpy(tensor)
        return encode(array, array.itemsize <= 4 and "bfloat16" in str(getattr(tensor, "dtype", "")), out)

    def encode_gradient(self, gradient: Native, out: Payload) -> Any:
        if gradient is None:
            return None
        parts = self.framework.sparse_parts(gradient)
        if parts is None:
            return self.encode(gradient, out)
        rows, values, shape = parts
        if "complex" in str(values.dtype):  # The tool has an axis for the two parts.
            shape = [*shape, 2]
        return {"rows": self.encode(rows, out), "values": self.encode(values, out), "shape": shape}
