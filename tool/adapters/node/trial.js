// A first call of a case with ops of the user's file, which shows how they are to be called and what they own.
'use strict';
const { Unsupported, run } = require('./program.js');

/** @typedef {InstanceType<typeof import('./program.js').Step>} Step */
/** @typedef {InstanceType<typeof import('./variables.js').Variables>} Variables */

/** Why a call that threw cannot have fitted the function, if that shows. @param {Step} step @returns {string | undefined} */
function misfitOf({ op, sources, function: f, read, parameters }) {
  const given = new Set(sources.map(([name]) => name));
  const unread = [...given].filter((name) => !read?.has(name));
  const others = [...(read ?? [])].filter((name) => !given.has(name));
  if (unread.length === 0 || (others.length === 0 && f.length < 2)) return undefined;
  return `${op} does not read '${unread[0]}'; an op takes one object, as in (${parameters}) => …, so name the case's inputs after its keys`;
}

class Trial {
  /** Each variable's own name, by its name as an input. @type {Map<string, string>} */
  names = new Map();
  /** @type {{unsupported?: string, misuse?: string}} */
  refusal = {};
  /** From a call that ran when it was made again. @type {unknown} */
  sporadic = null;

  /** @param {Step[]} steps @param {any[]} nodes @param {Variables} variables @param {() => Map<string, any>} inputs */
  async make(steps, nodes, variables, inputs) {
    const own = steps.filter((step) => !step.row);
    /** @type {unknown[]} */
    const errors = [];
    const attempt = () => variables.usedBy(async () => {
      for (const step of own) step.read = new Set();
      variables.bind(new Map(), this.names);
      variables.reset();
      try {
        await run(steps, inputs(), 0);
      } catch (error) {
        errors.push(error);
      }
    });
    // These can only be weights, and an op that takes all that it is given must not see them.
    for (const step of own) step.sources = step.sources.filter(([name]) => !/^\w+\/\w|^variable_\d+$/.test(name));
    variables.remember();
    const known = variables.saved.size;
    let used = await attempt();
    variables.remember(); // A layer makes its weights in its first call. One made in each call is not used again.
    const isRepeated = errors.length > 0 || variables.saved.size > known;
    if (isRepeated) used = await attempt();
    const throws = errors.length === 2;
    this.sporadic = errors.length === 1 ? errors[0] : null;
    for (const { name } of used) {
      let key = /^\d+$/.test(name) ? `variable_${name}` : name;
      while (own.some((step) => step.read?.has(key))) key += '_';
      this.names.set(key, name);
    }
    for (const step of own) step.sources = step.sources.filter(([name]) => !this.names.has(name));
    this.refusal = this.refusalOf(steps, nodes, throws && !(errors[0] instanceof Unsupported));
    for (const step of own) step.read = null;
  }

  /** @param {Step[]} steps @param {any[]} nodes @param {boolean} throws @returns {{unsupported?: string, misuse?: string}} */
  refusalOf(steps, nodes, throws) {
    for (const [k, step] of steps.entries()) {
      const { catalogue, attrs, defaults, inputs } = nodes[k];
      if (Object.entries(inputs).some(([name, source]) => name !== source && (this.names.has(name) || this.names.has(source)))) {
        return { unsupported: 'a parameter cannot share its tensor with another input' };
      }
      if (!step.read?.size && step.function.length < 2) continue;
      const misuse = throws && !step.row ? misfitOf(step) : undefined;
      if (misuse) return { misuse };
      const lacking = catalogue && !throws && Object.keys(attrs).find((name) => !defaults.includes(name) && step.read?.has(name) === false);
      if (lacking) return { unsupported: `the function ${step.op} has no parameter '${lacking}'` };
    }
    return {};
  }
}

module.exports = { Trial };
