// Given to `node -e`: loads the adapter from the bundle of sources on descriptor 4.
'use strict';
const fs = require('node:fs');
const vm = require('node:vm');

/** @type {Record<string, string>} */
const sources = JSON.parse(fs.readFileSync(4, 'utf8'));
/** @type {Map<string, {exports: any}>} */
const loaded = new Map();

/** @param {string} name @returns {any} */
function load(name) {
  if (!name.startsWith('./')) return require(name);
  let module = loaded.get(name);
  if (!module) {
    module = { exports: {} };
    loaded.set(name, module);
    const file = name.slice(2);
    vm.compileFunction(sources[file], ['module', 'require'], { filename: `gradcheck_adapter/${file}` })(module, load);
  }
  return module.exports;
}

load('./worker.js').main(process.argv[1], process.argv[2]);
