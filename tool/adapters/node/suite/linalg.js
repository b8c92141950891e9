// Products, factorisations and Fourier transforms.
'use strict';
const tf = require('@tensorflow/tfjs');
const calls = require('./calls.js');

module.exports = {
  ...calls.plain('tf', 'matMul dot outerProduct'),
  ...calls.plain('tf.linalg', 'gramSchmidt qr'),
  'tf.fused.matMul': (/** @type {any} */ options) => tf.fused.matMul(options),
  'tf.spectral.rfft': (/** @type {any} */ { x }) => tf.real(tf.spectral.rfft(x)),
  'tf.complex': (/** @type {any} */ { x, y }) => tf.abs(tf.complex(x, y)),
};
