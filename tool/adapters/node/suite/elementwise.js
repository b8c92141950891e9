// Functions of each element.
'use strict';
const calls = require('./calls.js');

module.exports = {
  ...calls.plain('tf', `
    abs neg square exp expm1 sin cos sinh cosh tanh atan asinh erf sigmoid logSigmoid softplus relu elu selu clone
    relu6 sqrt rsqrt reciprocal log log1p asin acos atanh tan acosh floor ceil round sign step add sub mul maximum
    minimum squaredDifference prelu div divNoNan mod atan2 pow leakyRelu clipByValue where movingAverage dropout
    floorDiv`),
  ...calls.listed('tf', 'addN'),
};
