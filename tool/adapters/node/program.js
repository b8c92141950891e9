// A loaded case as a function of its inputs.
'use strict';
const { flatten, seed } = require('./gradients.js');
const rows = require('./rows.js');

class Unsupported extends Error {}

/** @param {any} value @returns {any} */
function decodeAttribute(value) {
  if (Array.isArray(value)) return value.map(decodeAttribute);
  return new Map([['nan', NaN], ['inf', Infinity], ['-inf', -Infinity]]).get(value) ?? value;
}

/** One node of the graph. */
class Step {
  /** @param {any} tf @param {any} node @param {Map<string, import('./user_file.js').UserOp>} userOps */
  constructor(tf, node, userOps) {
    /** @type {string} */
    this.op = node.op;
    /** @type {[string, string][]} */
    this.sources = Object.entries(node.inputs);
    /** @type {string[]} */
    this.outs = node.outs;
    this.attributes = Object.entries(node.attrs).map(([name, value]) => [name, decodeAttribute(value)]);
    this.row = userOps.has(node.op) ? null : rows[node.op];
    this.isVariadic = Boolean(this.row) && 'x0' in node.inputs;
    const inputs = this.isVariadic ? ['xs'] : Object.keys(node.inputs);
    this.parameters = `{${[...inputs, ...Object.keys(node.attrs)].join(', ')}}`;
    // For a row, the parameters come from the catalogue's signature: no text of a spec is compiled.
    const compile = (/** @type {string} */ expression) => new Function('tf', `return (${this.parameters}) => ${expression}`)(tf);
    const condition = (/** @type {string | undefined} */ text) => (text ? compile(text) : () => true);
    this.function = this.row ? compile(this.row.call) : userOps.get(node.op)?.function;
    this.isImported = Boolean(userOps.get(node.op)?.isImported);
    this.isCovered = condition(this.row?.needs);
    this.isTaken = condition(this.row?.takes);
    this.agrees = condition(this.row?.agrees);
    this.otherMeaning = '';
    /** In a trial call: the keys of its argument that it reads. @type {Set<string> | null} */
    this.read = null;
    this.call = this.row?.call ?? `${node.op}(${this.parameters})`;
  }

  /** @param {Map<string, any>} values @returns {Promise<any[]>} */
  async run(values) {
    const inputs = this.sources.map(([name, source]) => [name, values.get(source)]);
    const args = Object.fromEntries([
      ...(this.isVariadic ? [['xs', inputs.map(([, value]) => value)]] : inputs),
      ...structuredClone(this.attributes), // Some ops write to their attribute arrays.
    ]);
    if (!this.isCovered(args)) throw new Unsupported(`${this.call} needs ${this.row?.needs}`);
    if (this.isImported && !inputs.some(([, value]) => value.dtype === 'float32')) {
      throw new Unsupported(`${this.op} is imported and not defined by the file, so it is called only with a float tensor`);
    }
    if (!this.agrees(args)) this.otherMeaning = `${this.call} means what the catalogue does only if ${this.row?.agrees}`;
    const isTaken = this.isTaken(args);
    let result;
    try {
      const get = (/** @type {any} */ _, /** @type {any} */ key) => this.read?.add(String(key)) && args[key];
      result = await this.function(this.read ? new Proxy(args, { get }) : args);
    } catch (error) {
      if (!isTaken) throw new Unsupported(`${this.call} needs ${this.row?.takes}`);
      throw this.otherMeaning ? new Unsupported(this.otherMeaning) : error;
    }
    const outputs = flatten(result);
    if (outputs.length === 0 && !Array.isArray(result)) throw new TypeError(`${this.op} must return a tensor, or an array or object of tensors`);
    if (this.outs.length > 0 && this.outs.length !== outputs.length) {
      throw new Error(`${this.op} has ${outputs.length} outputs, but the graph names ${this.outs.length}`);
    }
    this.outs.forEach((name, k) => values.set(name, outputs[k]));
    return outputs;
  }
}

/** @param {Step[]} steps @param {Map<string, any>} inputs @param {number} draw The seed. @returns {Promise<any[]>} */
async function run(steps, inputs, draw) {
  seed(draw);
  const values = new Map(inputs);
  /** @type {any[]} */
  let outputs = [];
  for (const step of steps) outputs = await step.run(values);
  return outputs;
}

module.exports = { Step, Unsupported, run };
