// Convolutions, pools, normalisation and losses.
'use strict';
const tf = require('@tensorflow/tfjs');
const calls = require('./calls.js');

module.exports = {
  ...calls.plain('tf', `
    conv1d separableConv2d conv2dTranspose conv3d conv3dTranspose maxPool avgPool maxPool3d avgPool3d pool
    maxPoolWithArgmax dilation2d localResponseNormalization`),
  ...calls.plain('tf.losses', `
    absoluteDifference meanSquaredError hingeLoss huberLoss sigmoidCrossEntropy logLoss cosineDistance
    softmaxCrossEntropy computeWeightedLoss`),
  'tf.fused.conv2d': (/** @type {any} */ options) => tf.fused.conv2d(options),
  'tf.fused.depthwiseConv2d': (/** @type {any} */ options) => tf.fused.depthwiseConv2d(options),
  'tf.conv2d': (/** @type {any} */ { x, filter, strides, pad, format, dilations, rounding }) => tf.conv2d(x, filter, strides, pad, format, dilations, rounding),
  'tf.depthwiseConv2d': (/** @type {any} */ { x, filter, strides, pad, dilations, rounding }) => tf.depthwiseConv2d(x, filter, strides, pad, 'NHWC', dilations, rounding),
  'tf.batchNorm': (/** @type {any} */ { x, mean, variance, offset, scale }) => tf.batchNorm(x, mean, variance, offset, scale, 0.01),
  'tf.basicLSTMCell': (/** @type {any} */ { kernel, bias, x, c, h }) => tf.basicLSTMCell(tf.scalar(1), kernel, bias, x, c, h),
};
