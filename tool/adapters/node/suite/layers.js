// The layers of tfjs-layers, with respect to their inputs.
'use strict';
const calls = require('./calls.js');

module.exports = {
  ...calls.layers('tf.layers', `
    activation elu leakyReLU prelu thresholdedReLU flatten masking reLU softmax dense layerNormalization
    batchNormalization conv1d conv2d conv2dTranspose separableConv2d maxPooling1d averagePooling1d
    globalAveragePooling1d globalMaxPooling1d globalAveragePooling2d globalMaxPooling2d zeroPadding2d upSampling2d
    cropping2D permute repeatVector add multiply average maximum minimum concatenate dot simpleRNN gru lstm`),
};
