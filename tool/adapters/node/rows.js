// The catalogue in TensorFlow.js. The expressions see an op's inputs and attributes by name, and
// variadic inputs as `xs`. They are text so that a finding can name them and a script can hold them.
'use strict';

/**
 * @typedef {object} Row
 * @property {string} call
 * @property {string} [needs] Without this, the call does not express the case.
 * @property {string} [takes] What the API is documented to take. Beyond it the call is made, and may refuse.
 * @property {string} [agrees] Where it means what the catalogue does. Elsewhere its own forward pass judges it.
 * @property {string[]} [policy] What it documents for a bad index.
 * @property {string} [kernel] A kernel that some backend lacks.
 */

/**
 * Rows for ops that take their arguments in order. `ours=theirs` gives another name.
 * @param {string} names @param {string} args @returns {Record<string, Row>}
 */
function sameName(names, args) {
  return Object.fromEntries(names.split(' ').map((name) => [name.split('=')[0], { call: `tf.${name.split('=').pop()}(${args})` }]));
}

const ONE_STRIDE = 'strides.every((s) => s === 1) || dilations.every((d) => d === 1)';

/** @type {Record<string, Row>} */
module.exports = {
  gather: { call: 'tf.gather(x, indices, axis, batch_dims)', policy: ['raise'] },
  gather_nd: { call: 'tf.gatherND(x, indices)', needs: 'batch_dims === 0', takes: 'x.size > 0', policy: ['raise'] },
  scatter_nd: { call: 'tf.scatterND(indices, updates, shape)' },
  tensor_scatter_update: { call: 'tf.tensorScatterUpdate(x, indices, updates)', policy: ['raise', 'drop'] },
  embedding: { call: 'tf.gather(weights, indices)', needs: 'padding_idx === null', policy: ['raise'] },
  top_k: { call: 'Object.values(tf.topk(x, k))' },
  unsorted_segment_sum: {
    call: 'tf.unsortedSegmentSum(x, segment_ids, num_segments)',
    agrees: 'segment_ids.rank === 1',
    kernel: 'UnsortedSegmentSum',
  },
  sparse_segment_sum: { call: 'tf.sparse.sparseSegmentSum(x, indices, segment_ids)' },
  sparse_segment_mean: { call: 'tf.sparse.sparseSegmentMean(x, indices, segment_ids)' },
  sparse_to_dense: { call: 'tf.sparseToDense(indices, values, shape, default_value)' },
  reshape: { call: 'tf.reshape(x, shape)' },
  transpose: { call: 'tf.transpose(x, perm)', takes: '(perm ?? []).every((axis) => axis >= 0)' },
  expand_dims: { call: 'tf.expandDims(x, axis)' },
  // An empty list means all axes here, and none in the catalogue.
  squeeze: { call: 'tf.squeeze(x, axes)', agrees: 'axes?.length !== 0' },
  broadcast_to: { call: 'tf.broadcastTo(x, shape)' },
  tile: { call: 'tf.tile(x, reps)' },
  reverse: { call: 'tf.reverse(x, axes)' },
  concat: { call: 'tf.concat(xs, axis)' },
  stack: { call: 'tf.stack(xs, axis)' },
  split: { call: 'tf.split(x, sizes, axis)' },
  unstack: { call: 'tf.unstack(x, axis)' },
  slice: { call: 'tf.slice(x, begin, size)', takes: 'x.rank > 0' },
  strided_slice: {
    call: 'tf.stridedSlice(x, begin.map((b) => b ?? 0), end.map((e) => e ?? 0), strides, ...[begin, end].map((bounds) => bounds.reduce((mask, b, i) => mask | ((b === null) << i), 0)))',
    takes: 'x.rank > 0',
  },
  pad: { call: "mode === 'constant' ? tf.pad(x, paddings, value) : tf.mirrorPad(x, paddings, mode)", takes: "x.rank > 0 && (mode === 'constant' || x.size > 0)" },
  ...sameName('reduce_sum=sum reduce_mean=mean reduce_prod=prod reduce_max=max reduce_min=min logsumexp=logSumExp', 'x, axes, keepdims'),
  ...sameName('cumsum cumprod', 'x, axis, exclusive, reverse'),
  ...sameName('add sub mul div pow maximum minimum squared_difference=squaredDifference atan2', 'a, b'),
  ...sameName('neg abs square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos atan', 'x'),
  ...sameName('sinh cosh tanh erf sigmoid softplus relu elu', 'x'),
  leaky_relu: { call: 'tf.leakyRelu(x, alpha)' },
  clip: { call: 'tf.clipByValue(x, min, max)' },
  where: { call: 'tf.where(condition, a, b)' },
  matmul: { call: 'tf.matMul(a, b, transpose_a, transpose_b)' },
  // Repeated labels in one operand are documented as not implemented.
  einsum: { call: 'tf.einsum(equation, ...xs)', takes: '!/(\\w)\\w*\\1/.test(equation)', kernel: 'Einsum' },
  softmax: { call: 'tf.softmax(x, axis)', takes: 'axis === -1 || axis === x.rank - 1' },
  log_softmax: { call: 'tf.logSoftmax(x, axis)', takes: 'axis === -1 || axis === x.rank - 1' },
  conv2d: { call: "tf.conv2d(x, filter, strides, padding, 'NHWC', dilations)", takes: ONE_STRIDE },
  depthwise_conv2d: { call: "tf.depthwiseConv2d(x, filter, strides, padding, 'NHWC', dilations)", takes: ONE_STRIDE },
  ...sameName('max_pool=maxPool avg_pool=avgPool', 'x, window, strides, padding'),
  resize_bilinear: { call: 'tf.image.resizeBilinear(x, size, align_corners, half_pixel_centers)' },
};
