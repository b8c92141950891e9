// The functions that tfjs.jsonl calls.
'use strict';
const tf = require('@tensorflow/tfjs');

exports.dropout = ({ x }) => ({ y: tf.dropout(x, 0.5), extra: null });

let kept;
exports.shared_square = ({ x }) =>
  tf.customGrad((x) => {
    kept = tf.keep(x.clone());
    return { value: x.square(), gradFunc: (dy) => dy.mul(kept).mul(2) };
  })(x);
