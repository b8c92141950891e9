// Images.
'use strict';
const calls = require('./calls.js');

module.exports = {
  ...calls.plain('tf.image', `
    resizeBilinear resizeNearestNeighbor flipLeftRight rotateWithOffset grayscaleToRGB rgbToGrayscale cropAndResize
    transform`),
};
