// Reductions and scans.
'use strict';
const calls = require('./calls.js');

module.exports = {
  ...calls.plain('tf', `
    sum mean prod max min logSumExp moments euclideanNorm norm cumsum cumprod softmax logSoftmax topk
    unsortedSegmentSum`),
};
