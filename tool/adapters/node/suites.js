// The suites that the program holds, loaded from their text, and the public ops that they leave out.
'use strict';
const vm = require('node:vm');
const { flatten, vjp } = require('./gradients.js');

const NAMESPACES = ['tf', 'tf.fused', 'tf.image', 'tf.linalg', 'tf.losses', 'tf.signal', 'tf.sparse', 'tf.spectral'];

/**
 * Repro scripts contain the source of this function.
 * @param {any} vm @param {any} tf @param {Record<string, string>} files @param {string} name @returns {any}
 */
function loadSuite(vm, tf, files, name) {
  const module = { exports: {} };
  const neighbour = (/** @type {string} */ wanted) => (wanted.startsWith('./') ? loadSuite(vm, tf, files, wanted.slice(2)) : tf);
  vm.compileFunction(files[name], ['module', 'exports', 'require'], { filename: `suites/${name}` })(module, module.exports, neighbour);
  return module.exports;
}

class Suites {
  /** @type {Map<string, {function: Function, isImported: boolean, home: string}>} */
  ops = new Map();
  /** @type {string[]} */
  problems = [];

  /** @param {any} tf @param {Record<string, string>} files */
  constructor(tf, files) {
    this.tf = tf;
    this.files = files;
    for (const home of Object.keys(files)) {
      try {
        // What has no dot in its name is a helper of the other files.
        for (const [name, value] of Object.entries(loadSuite(vm, tf, files, home)).filter(([key]) => key.includes('.'))) {
          this.ops.set(name, { function: value, isImported: false, home });
        }
      } catch (error) {
        this.problems.push(`the suite ${home} does not load: ${error}`);
      }
    }
  }

  /** For the keys of a table, and never for the text of a spec. @param {string} name @returns {any} */
  resolve(name) {
    return name.split('.').reduce((/** @type {any} */ outer, part) => outer?.[part], { tf: this.tf });
  }

  /** @param {Map<string, {function: Function}>} ops @returns {{aliases: object, others: string[], problems: string[]}} */
  survey(ops) {
    /** @type {Map<unknown, string>} */
    const firsts = new Map();
    const firstName = (/** @type {string} */ name) => {
      const found = this.resolve(name) ?? ops.get(name)?.function;
      return firsts.get(found) ?? firsts.set(found, name).get(found);
    };
    const aliases = [...ops.keys()].sort().map((name) => [name, firstName(name)]).filter(([name, first]) => name !== first);
    const members = NAMESPACES.flatMap((namespace) => Object.keys(this.resolve(namespace) ?? {}).map((name) => `${namespace}.${name}`));
    // TensorFlow.js marks the functions of tensors by their names.
    const others = members.filter((name) => String(this.resolve(name)?.name).endsWith('__op') && !ops.has(name) && firstName(name) === name);
    return { aliases: Object.fromEntries(aliases), others, problems: this.problems };
  }

  /** @param {string} name One of the survey's others. @returns {boolean | null} Null if it takes none of a few simple lists of arguments. */
  hasGradient(name) {
    const { tf } = this;
    const matrix = [[0.8, 0.2, 0.1], [0.2, 0.7, 0.3], [0.1, 0.3, 0.9]];
    let verdict = null;
    for (const x of [tf.tensor(matrix), tf.tensor(matrix[0]), tf.broadcastTo(matrix, [3, 3, 3, 3])]) {
      for (const form of [[x], [x, x], [x, x, x], [x, 1], [x, x.shape], [[x, x]]]) {
        const f = () => flatten(this.resolve(name)(...form));
        try {
          const dys = f().map((y) => (y.dtype === 'float32' ? tf.randomUniform(y.shape, 1, 2, 'float32', 1) : null));
          verdict = false;
          if (vjp(tf, f, [x], dys)[0]?.dataSync().some(Boolean)) return true;
        } catch {
          continue;
        }
      }
    }
    return verdict;
  }

  /** @param {string[]} names @returns {string[]} Statements for a script, which add those that are ops of a suite to its `ops`. */
  definitions(names) {
    /** @type {(home: string) => string[]} */
    const needed = (home) => [home, ...Object.keys(this.files).filter((other) => this.files[home].includes(`'./${other}'`)).flatMap(needed)];
    const quoted = (/** @type {string} */ text) => `\`\n${text.replace(/[\\`$]/g, '\\$&')}\``;
    return names.flatMap((name) => {
      const home = this.ops.get(name)?.home;
      if (!home) return [];
      const files = needed(home).map((file) => `${JSON.stringify(file)}: ${quoted(this.files[file])}`).join(', ');
      return [`ops[${JSON.stringify(name)}] = (${loadSuite})(require('node:vm'), tf, {${files}}, ${JSON.stringify(home)})[${JSON.stringify(name)}];`];
    });
  }
}

module.exports = { Suites };
