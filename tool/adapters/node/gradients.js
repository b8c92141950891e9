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

module.exports = { secondVjp, vjp };
