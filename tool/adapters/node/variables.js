// The variables that ops use, layers' weights among them. Repro scripts contain the source of this class.
'use strict';

class Variables {
  /** What each held when it was first seen. @type {Map<any, any>} */
  saved = new Map();
  /** Those that stand for inputs of the call. @type {Set<any>} */
  bound = new Set();

  /** @param {any} tf */
  constructor(tf) {
    this.tf = tf;
  }

  /** Takes in those that have been made since the last time. */
  remember() {
    for (const variable of Object.values(this.tf.engine().registeredVariables)) {
      if (!this.saved.has(variable)) this.saved.set(variable, this.tf.keep(variable.clone()));
    }
  }

  /** Comes before each forward pass. */
  reset() {
    for (const [variable, value] of this.saved) {
      if (!this.bound.has(variable) && !variable.isDisposed && variable.dataId !== value.dataId) variable.assign(value);
    }
  }

  /**
   * Gives the variables among the inputs their values, and returns what is to be differentiated.
   * @param {Map<string, any>} inputs @param {Map<string, string>} names Each variable's own, by its input's.
   * @returns {Map<string, any>}
   */
  bind(inputs, names) {
    const given = [...names].filter(([name]) => inputs.has(name)).map(([name, own]) => [name, this.tf.engine().registeredVariables[own]]);
    this.bound = new Set(given.map(([, variable]) => variable));
    for (const [name, variable] of given) variable.assign(inputs.get(name));
    return new Map([...inputs, .../** @type {[string, any][]} */ (given)]);
  }

  /** The known trainable ones whose values `run` reads. @param {() => Promise<unknown>} run @returns {Promise<any[]>} */
  async usedBy(run) {
    const engine = this.tf.engine();
    const { runKernelFunc, readSync, read } = engine;
    const met = new Set();
    const noting = (/** @type {Function} */ plain, /** @type {(first: any) => unknown[]} */ idsIn) => (/** @type {any[]} */ ...args) => {
      for (const id of idsIn(args[0])) met.add(id);
      return plain.apply(engine, args);
    };
    engine.runKernelFunc = noting(runKernelFunc, ({ inputs }) => Object.values(inputs).map((x) => x?.dataId));
    engine.readSync = noting(readSync, (id) => [id]);
    engine.read = noting(read, (id) => [id]);
    try {
      await run();
    } finally {
      for (const key of ['runKernelFunc', 'readSync', 'read']) Reflect.deleteProperty(engine, key);
    }
    return [...this.saved].filter(([v, value]) => v.trainable && v.dtype === 'float32' && met.has(value.dataId)).map(([v]) => v);
  }
}

module.exports = { Variables };
