// Differentiation with TensorFlow.js's own tape. Repro scripts contain the source of these functions.
'use strict';

/** @param {any} tf @param {(...xs: any[]) => any[]} f @param {any[]} xs @param {any[]} dys @returns {any[]} */
function vjp(tf, f, xs, dys) {
  // The tape takes one output, so several are weighted and summed. Unlike tf.grads, this call of
  // the same machinery returns null for an input that the output does not depend on.
  const total = () => tf.addN(f(...xs).flatMap((y, k) => (dys[k] ? [tf.sum(tf.mul(y, dys[k]))] : [])));
  const single = dys.length === 1;
  return tf.engine().gradients(single ? () => f(...xs)[0] : total, xs, single ? dys[0] : null, true).grads;
}

/** @param {any} tf @param {(...xs: any[]) => any[]} f @param {any[]} xs @param {any[]} dys @param {any[]} ddxs @returns {any[]} */
function secondVjp(tf, f, xs, dys, ddxs) {
  const gradient = () => vjp(tf, f, xs, dys).map((g, k) => g ?? tf.zerosLike(xs[k]));
  const found = vjp(tf, gradient, [...xs, ...dys.filter(Boolean)], ddxs);
  return [...xs, ...dys].map((value) => (value ? found.shift() : null));
}

/**
 * The tape ends at an `await`, so a forward pass is recorded first. Each result then stands for its function in one
 * call of `vjp`.
 * @param {any} tf @param {(() => Promise<any[]>)[]} fs @returns {Promise<(() => any[])[]>}
 */
async function recorded(tf, fs) {
  const results = [];
  tf.engine().startTape();
  try {
    for (const f of fs) results.push(await f());
  } catch (error) {
    tf.engine().endTape();
    throw error;
  }
  return results.map((outputs, k) => () => {
    if (k === 0) tf.engine().endTape(); // By now `vjp` keeps it going.
    return outputs;
  });
}

/**
 * Both forward passes come before any backward pass. The tape goes back in the order of a stack, so the later of
 * them gets no backward pass if it is the other one. Nor does the other if they share variables.
 * @param {any} tf @param {(() => any[])[]} fs @param {any[][]} xs @param {any[][]} dys @param {number} own @returns {any[]}
 */
function interleaved(tf, fs, xs, dys, own) {
  const isAlone = own === 0 || xs[0].some((x, k) => x === xs[1][k]);
  const upstream = dys.flatMap((list, k) => list.map((dy) => (isAlone && k !== own ? null : dy)));
  const found = vjp(tf, () => fs.flatMap((f) => f()), xs.flat(), upstream);
  return found.slice(own * xs[0].length, (own + 1) * xs[0].length);
}

/** The tensors in a result, which may be nested and hold other things. @param {any} result @returns {any[]} */
function flatten(result) {
  if (result?.dataSync) return [result];
  return typeof result === 'object' && result !== null ? Object.values(result).flatMap(flatten) : [];
}

/** TensorFlow.js seeds its random ops from Math.random. @param {number} number */
function seed(number) {
  let state = number;
  Math.random = () => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    return (Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35) >>> 0) / 2 ** 32;
  };
}

module.exports = { flatten, interleaved, recorded, secondVjp, seed, vjp };
