// Runs cases on TensorFlow.js. It converts, calls and replies; it judges nothing.
'use strict';
const { Payload, decode, edited, receive, send } = require('./channel.js');
const { CannotStart, loadFramework } = require('./framework.js');
const { interleaved, recorded, secondVjp, vjp } = require('./gradients.js');
const { Step, Unsupported, run } = require('./program.js');
const rows = require('./rows.js');
const script = require('./script.js');
const { Suites } = require('./suites.js');
const { Trial } = require('./trial.js');
const { loadUserFile, loadedFiles, settleBackend } = require('./user_file.js');
const { Variables } = require('./variables.js');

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

  trial = new Trial();

  /**
   * @param {{tf: any, packages: string[]}} framework @param {{backend: string, notes: string[]}} settled
   * @param {string} file @param {Map<string, import('./user_file.js').UserOp>} userOps
   */
  constructor({ tf, packages }, { backend, notes }, file, userOps) {
    this.tf = tf;
    this.name = backend === 'wasm' ? 'tfjs-wasm' : 'tfjs';
    this.setting = { title: `${this.name} ${tf.version_core}`, backend, packages, file };
    this.notes = notes;
    this.userOps = userOps;
    this.filesOps = new Set(userOps.keys());
    this.variables = new Variables(tf);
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
      files: loadedFiles(this.setting.file),
      ops: Object.fromEntries(ops),
    };
  }

  /** @param {Value} value @returns {any} */
  toTensor({ data, shape, dtype }) {
    return this.tf.tensor(data.slice(), [...shape], dtype);
  }

  /** @param {Map<string, Value>} values @returns {Map<string, any>} */
  toInputs(values) {
    return new Map([...values].map(([name, value]) => [name, this.toTensor(value)]));
  }

  /** Frees the tensors that `work` makes. @template T @param {() => Promise<T>} work @returns {Promise<T>} */
  async tidily(work) {
    const engine = this.tf.engine();
    const depth = engine.state.scopeStack.length;
    engine.startScope();
    try {
      return await work();
    } finally {
      while (engine.state.scopeStack.length > depth) engine.endScope();
      engine.state.gradientDepth = 0;
    }
  }

  /** @param {any} request @param {Buffer} payload @param {InstanceType<typeof Payload>} out @returns {Promise<object>} */
  async load(request, payload, out) {
    this.values = new Map(Object.entries(request.inputs).map(([name, tensor]) => [name, decode(tensor, payload)]));
    this.steps = request.nodes.map((/** @type {any} */ node) => new Step(this.tf, node, this.userOps));
    this.trial = new Trial();
    if (this.steps.some((step) => this.filesOps.has(step.op))) {
      await this.tidily(() => this.trial.make(this.steps, request.nodes, this.variables, () => this.toInputs(this.values)));
    }
    const names = [...this.trial.names];
    const offers = request.parameters && !names.some(([name]) => this.values.has(name));
    const valueOf = (/** @type {string} */ own) => this.encode(this.variables.saved.get(this.tf.engine().registeredVariables[own]), out);
    return {
      calls: this.steps.map((step) => step.call),
      ...this.trial.refusal,
      parameters: Object.fromEntries(offers ? names.map(([name, own]) => [name, valueOf(own)]) : []),
    };
  }

  /** @param {any} tensor @param {InstanceType<typeof Payload>} out @returns {object | null} */
  encode(tensor, out) {
    if (!tensor) return null;
    const { dtype, shape } = tensor;
    if (dtype === 'complex64' || dtype === 'string') throw new Unsupported(`a result is ${dtype}, which cannot be checked on TensorFlow.js`);
    const sizes = Array.from(shape);
    const data = tensor.dataSync();
    if (!sizes.every((n) => Number.isInteger(n) && n >= 0) || data.length !== sizes.reduce((a, b) => a * b, 1)) {
      throw new Broken(`the result is a broken tensor, with shape [${sizes.map(String).join(', ')}] and ${data.length} values`);
    }
    const Stored = dtype === 'float32' ? Float32Array : dtype === 'int32' ? Int32Array : Uint8Array;
    return out.add({ dtype, shape: sizes, data: data instanceof Stored ? data : Stored.from(data) });
  }

  /** @param {any} request @param {any} query @param {Buffer} payload @param {InstanceType<typeof Payload>} out @returns {Promise<object>} */
  async compute({ order, wrt, unused = [], companion }, query, payload, out) {
    const { tf, variables, trial } = this;
    if (trial.sporadic) {
      // The tool repeats a call that throws, and so learns that this one does only now and then.
      const error = trial.sporadic;
      trial.sporadic = null;
      throw error;
    }
    const tensors = (/** @type {any[]} */ list) => list.map((item) => item && this.toTensor(decode(item, payload)));
    const values = edited(this.values, query.edits, payload);
    const other = companion && variables.bind(this.toInputs(edited(values, companion.edits, payload)), trial.names);
    const inputs = variables.bind(this.toInputs(values), trial.names);
    const forward = (/** @type {Map<string, any>} */ given, /** @type {number} */ draw) => () => {
      variables.reset();
      return run(this.steps, given, draw);
    };
    const wanted = (/** @type {Map<string, any>} */ given) => wrt.map((/** @type {string} */ name) => given.get(name));
    const dys = () => tensors(query.dys).map((dy, k) => (unused.includes(k) ? null : dy));
    let results;
    if (order === 0) results = await forward(inputs, 0)();
    else if (companion) {
      const inOrder = (/** @type {any[]} */ pair) => (companion.first ? pair.reverse() : pair);
      const fs = await recorded(tf, inOrder([forward(inputs, 0), forward(other, 1)]));
      results = interleaved(tf, fs, inOrder([wanted(inputs), wanted(other)]), [dys(), dys()], Number(companion.first));
    } else {
      const [f] = await recorded(tf, [forward(inputs, 0)]);
      results = order === 2 ? secondVjp(tf, f, wanted(inputs), dys(), tensors(query.ddxs)) : vjp(tf, f, wanted(inputs), dys());
    }
    const backend = tf.getBackend();
    if (backend !== this.setting.backend) {
      await tf.setBackend(this.setting.backend);
      throw new Unsupported(`the op itself switches from the ${this.setting.backend} backend to ${backend}; set that at the top of its file`);
    }
    const isChanged = (/** @type {[string, Value]} */ [name, { data }]) =>
      !inputs.get(name).isDisposed && inputs.get(name).dataSync().some((/** @type {number} */ v, /** @type {number} */ i) => !Object.is(v, data[i]));
    return {
      [order === 0 ? 'outputs' : 'gradients']: results.map((result) => this.encode(result, out)),
      other_meaning: this.steps.find((step) => step.otherMeaning)?.otherMeaning,
      notes: this.notes,
      mutated: query.edits.length === 0 ? [...values].filter(isChanged).map(([name]) => name) : [],
    };
  }

  /** @param {any} request @param {any} query @param {Buffer} payload @param {InstanceType<typeof Payload>} out @returns {Promise<object>} */
  async answer(request, query, payload, out) {
    try {
      return await this.tidily(() => this.compute(request, query, payload, out));
    } catch (error) {
      const message = String(error instanceof Error ? error.message : error).slice(0, 2000);
      let kind = request.order === 0 ? 'forward' : NO_GRADIENT.test(message) ? 'no_gradient' : 'gradient';
      if (error instanceof Unsupported) kind = 'unsupported';
      if (error instanceof Broken) kind = request.order === 0 ? 'unwritten_output' : 'unwritten_gradient';
      const slip = Boolean(this.setting.file) && (error instanceof ReferenceError || error instanceof TypeError);
      return { error: { kind, message, slip, traceback: this.setting.file ? stackOf(error) : '' } };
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

  async serve() {
    send(this.greeting());
    for (let frame = receive(); frame; frame = receive()) {
      const { header, payload } = frame;
      const out = new Payload();
      if (header.request === 'load') {
        send(await this.load(header, payload, out), out);
      } else if (header.request === 'run') {
        const answers = [];
        for (const query of header.queries) answers.push(await this.answer(header, query, payload, out));
        send({ answers }, out);
      } else if (header.request === 'script') {
        const names = this.steps.map((step) => step.op).filter((name) => this.userOps.get(name) === this.suites.ops.get(name));
        send({ script: script.write({ ...this.setting, suiteOps: this.suites.definitions(names), variableNames: this.trial.names }, this.steps, this.values, header, payload) });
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
    const framework = await loadFramework(backend);
    const userOps = file ? await loadUserFile(file, framework.packages[0]) : new Map();
    worker = new Worker(framework, await settleBackend(framework.tf, backend), file, userOps);
  } catch (error) {
    send({ protocol: PROTOCOL, error: error instanceof CannotStart ? error.message : stackOf(error) });
  }
  await worker?.serve();
  process.exit(0);
}

module.exports = { main };
