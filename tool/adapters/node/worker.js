// Runs cases on TensorFlow.js. It converts, calls and replies; it judges nothing.
'use strict';
const { Payload, decode, edited, receive, send } = require('./channel.js');
const { CannotStart, loadFramework, loadUserFile, loadedFiles } = require('./framework.js');
const { interleaved, secondVjp, vjp } = require('./gradients.js');
const { Step, Unsupported, run } = require('./program.js');
const rows = require('./rows.js');
const script = require('./script.js');
const { Suites } = require('./suites.js');

/** @typedef {import('./channel.js').Value} Value */

const PROTOCOL = 1;
const NO_GRADIENT = /not (yet )?(implemented|registered|found|supported)|Cannot backprop through input/i;

/** A tensor that TensorFlow.js returned with a shape that does not describe its data. */
class Broken extends Error {}

/** @param {any} error @returns {string} */
function stackOf(error) {
  return String(error?.stack ?? error).split('\n').filter((line) => !/gradcheck_adapter|node:|\[eval\]/.test(line)).join('\n');
}

class Worker {
  /** @type {Map<string, Value>} */
  values = new Map();
  /** @type {InstanceType<typeof Step>[]} */
  steps = [];

  /** @param {{tf: any, packages: string[]}} framework @param {string} backend @param {string} file */
  constructor({ tf, packages }, backend, file) {
    this.tf = tf;
    this.name = backend === 'wasm' ? 'tfjs-wasm' : 'tfjs';
    this.setting = { title: `${this.name} ${tf.version_core}`, backend, packages, file };
    this.userOps = file ? loadUserFile(file, packages[0]) : new Map();
    this.suites = new Suites(tf, {});
  }

  /** @returns {object} */
  greeting() {
    const { backend } = this.setting;
    const available = Object.entries(rows).filter(([, row]) => !row.kernel || this.tf.getKernel(row.kernel, backend));
    const ops = [
      ...available.map(([name, row]) => [name, { call: row.call, negative_index: row.policy ?? [], large_index: row.policy ?? [] }]),
      ...[...this.userOps.keys()].map((name) => [name, { call: name, user: true }]),
    ];
    return {
      protocol: PROTOCOL,
      name: this.name,
      version: this.tf.version_core,
      dtypes: ['float32', 'int32', 'bool'],
      order: 2,
      ways: ['interleaved', 'alias'], // Its tape cannot be gone back over a second time.
      unsafe_memory: backend === 'wasm',
      files: loadedFiles(),
      ops: Object.fromEntries(ops),
    };
  }

  /** @param {any} request @param {Buffer} payload @returns {object} */
  load(request, payload) {
    this.values = new Map(Object.entries(request.inputs).map(([name, tensor]) => [name, decode(tensor, payload)]));
    this.steps = request.nodes.map((/** @type {any} */ node) => new Step(this.tf, node, this.userOps));
    return { calls: this.steps.map((step) => step.call) };
  }

  /** @param {any} tensor @param {InstanceType<typeof Payload>} out @returns {object | null} */
  encode(tensor, out) {
    if (!tensor) return null;
    const { dtype, shape } = tensor;
    const sizes = Array.from(shape);
    const data = tensor.dataSync();
    if (!sizes.every((n) => Number.isInteger(n) && n >= 0) || data.length !== sizes.reduce((a, b) => a * b, 1)) {
      throw new Broken(`the result is a broken tensor, with shape [${sizes.map(String).join(', ')}] and ${data.length} values`);
    }
    const Stored = dtype === 'float32' ? Float32Array : dtype === 'int32' ? Int32Array : Uint8Array;
    return out.add({ dtype, shape: sizes, data: data instanceof Stored ? data : Stored.from(data) });
  }

  /** @param {any} request @param {any} query @param {Buffer} payload @param {InstanceType<typeof Payload>} out @returns {object} */
  compute({ order, wrt, unused = [], companion }, query, payload, out) {
    const { tf } = this;
    const toTensor = (/** @type {Value} */ { data, shape, dtype }) => tf.tensor(data.slice(), [...shape], dtype);
    const tensors = (/** @type {any[]} */ list) => list.map((item) => item && toTensor(decode(item, payload)));
    const values = edited(this.values, query.edits, payload);
    const toInputs = (/** @type {Map<string, Value>} */ given) => new Map([...given].map(([name, value]) => [name, toTensor(value)]));
    const inputs = toInputs(values);
    const f = () => run(this.steps, inputs, 0);
    const wanted = (/** @type {Map<string, any>} */ given) => wrt.map((/** @type {string} */ name) => given.get(name));
    const dys = () => tensors(query.dys).map((dy, k) => (unused.includes(k) ? null : dy));
    let results;
    if (order === 0) results = f();
    else if (order === 2) results = secondVjp(tf, f, wanted(inputs), dys(), tensors(query.ddxs));
    else if (!companion) results = vjp(tf, f, wanted(inputs), dys());
    else {
      const other = toInputs(edited(values, companion.edits, payload));
      const inOrder = (/** @type {any[]} */ pair) => (companion.first ? pair.reverse() : pair);
      const fs = inOrder([f, () => run(this.steps, other, 1)]);
      results = interleaved(tf, fs, inOrder([wanted(inputs), wanted(other)]), [dys(), dys()], Number(companion.first));
    }
    const isChanged = (/** @type {[string, Value]} */ [name, { data }]) =>
      !inputs.get(name).isDisposed && inputs.get(name).dataSync().some((/** @type {number} */ v, /** @type {number} */ i) => !Object.is(v, data[i]));
    return {
      [order === 0 ? 'outputs' : 'gradients']: results.map((result) => this.encode(result, out)),
      other_meaning: this.steps.find((step) => step.otherMeaning)?.otherMeaning,
      mutated: query.edits.length === 0 ? [...values].filter(isChanged).map(([name]) => name) : [],
    };
  }

  /** @param {any} request @param {any} query @param {Buffer} payload @param {InstanceType<typeof Payload>} out @returns {object} */
  answer(request, query, payload, out) {
    const engine = this.tf.engine();
    const depth = engine.state.scopeStack.length;
    engine.startScope();
    try {
      return this.compute(request, query, payload, out);
    } catch (error) {
      const message = String(error instanceof Error ? error.message : error).slice(0, 2000);
      let kind = request.order === 0 ? 'forward' : NO_GRADIENT.test(message) ? 'no_gradient' : 'gradient';
      if (error instanceof Unsupported) kind = 'unsupported';
      if (error instanceof Broken) kind = request.order === 0 ? 'unwritten_output' : 'unwritten_gradient';
      return { error: { kind, message, traceback: this.setting.file ? stackOf(error) : '' } };
    } finally {
      while (engine.state.scopeStack.length > depth) engine.endScope();
    }
  }

  /** @param {any} request @returns {object} */
  answerOther({ request, files, op }) {
    if (request === 'api') return this.suites.survey(this.userOps);
    if (request === 'probe') return { gradient: this.suites.hasGradient(op) };
    if (request !== 'suites') return {};
    this.suites = new Suites(this.tf, files);
    this.userOps = new Map([...this.suites.ops, ...this.userOps]);
    return this.greeting();
  }

  serve() {
    send(this.greeting());
    for (let frame = receive(); frame; frame = receive()) {
      const { header, payload } = frame;
      const out = new Payload();
      if (header.request === 'load') {
        send(this.load(header, payload));
      } else if (header.request === 'run') {
        send({ answers: header.queries.map((/** @type {any} */ query) => this.answer(header, query, payload, out)) }, out);
      } else if (header.request === 'script') {
        const names = this.steps.map((step) => step.op).filter((name) => this.userOps.get(name) === this.suites.ops.get(name));
        send({ script: script.write({ ...this.setting, suiteOps: this.suites.definitions(names) }, this.steps, this.values, header, payload) });
      } else {
        send(this.answerOther(header));
      }
    }
  }
}

/** @param {string} backend @param {string} file */
async function main(backend, file) {
  let worker;
  try {
    worker = new Worker(await loadFramework(backend), backend, file);
  } catch (error) {
    send({ protocol: PROTOCOL, error: error instanceof CannotStart ? error.message : stackOf(error) });
  }
  worker?.serve();
  process.exit(0);
}

module.exports = { main };
