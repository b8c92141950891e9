// How the suites call TensorFlow.js: the arguments named x, y, z, u and v go by position, in that order.
'use strict';
const tf = require('@tensorflow/tfjs');

/** @typedef {Record<string, any>} Named */

/** @param {Named} given @returns {any[]} */
function positional(given) {
  return [...'xyzuv'].filter((name) => name in given).map((name) => given[name] ?? undefined);
}

/** @param {any} value @returns {boolean} */
function isTensor(value) {
  return value instanceof tf.Tensor;
}

/**
 * A name that this version of TensorFlow.js lacks is left out, so its families are unsupported.
 * @param {string} namespace @param {string} names @param {(f: Function, given: Named) => any} call
 * @returns {Record<string, (given: Named) => any>}
 */
function table(namespace, names, call) {
  const owner = namespace.split('.').slice(1).reduce((/** @type {any} */ outer, name) => outer?.[name], tf);
  const present = names.trim().split(/\s+/).filter((name) => owner?.[name]);
  return Object.fromEntries(present.map((name) => [`${namespace}.${name}`, (/** @type {Named} */ given) => call(owner[name], given)]));
}

/** @param {string} namespace @param {string} names */
exports.plain = (namespace, names) => table(namespace, names, (f, given) => f(...positional(given)));

/** Functions that take their tensors as one list. @param {string} namespace @param {string} names */
exports.listed = (namespace, names) => table(namespace, names, (f, given) => {
  const values = positional(given);
  return f(values.filter(isTensor), ...values.filter((value) => !isTensor(value)));
});

/** Each is made from the attributes, with weights that follow from the seed. @param {string} namespace @param {string} names */
exports.layers = (namespace, names) => table(namespace, names, (make, { training, ...given }) => {
  const inputs = positional(given);
  const options = Object.fromEntries(Object.entries(given).filter(([, value]) => !isTensor(value)));
  return make(options).apply(inputs.length === 1 ? inputs[0] : inputs, { training });
});
