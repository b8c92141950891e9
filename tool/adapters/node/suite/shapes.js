// Functions that move, repeat, gather or join elements.
'use strict';
const calls = require('./calls.js');

module.exports = {
  ...calls.plain('tf', `
    reshape transpose expandDims squeeze broadcastTo tile reverse unstack split slice stridedSlice pad mirrorPad
    gather diag spaceToBatchND batchToSpaceND depthToSpace`),
  ...calls.listed('tf', 'concat stack'),
  ...calls.plain('tf.linalg', 'bandPart'),
  ...calls.plain('tf.signal', 'frame'),
};
