// The user's own ops, and the backend that they run on.
'use strict';
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const { CannotStart, importUrl, requireHere } = require('./framework.js');

/** @typedef {{function: Function, isImported: boolean}} UserOp */

/**
 * What a CommonJS or ES module exports, with each layer as a function. Wherever the file lies, it gets the
 * TensorFlow.js of `require`. Repro scripts contain the source of this function.
 * @param {any} require @param {(url: string) => Promise<any>} importUrl @param {string} file @param {string} main The package that exports `tf`.
 * @returns {Promise<Record<string, any>>}
 */
async function loadOps(require, importUrl, file, main) {
  const loader = /** @type {any} */ (require('node:module'));
  const urlOf = (/** @type {string} */ name) => require('node:url').pathToFileURL(name).href;
  /** @type {Record<string, string>} */
  const homes = { '@tensorflow/tfjs': require.resolve(main) };
  for (const name of ['core', 'layers', 'backend-cpu', 'backend-wasm'].map((part) => `@tensorflow/tfjs-${part}`)) {
    try {
      homes[name] = loader.createRequire(homes['@tensorflow/tfjs']).resolve(name);
    } catch {
      continue; // The file may bring its own.
    }
  }
  const resolve = loader._resolveFilename;
  loader._resolveFilename = (/** @type {string} */ name, /** @type {unknown[]} */ ...rest) => (Object.hasOwn(homes, name) ? homes[name] : resolve.call(loader, name, ...rest));
  let isModule = file.endsWith('.mjs');
  try {
    require('node:vm').compileFunction(require('node:fs').readFileSync(file, 'utf8').replace(/^#!.*/, ''));
  } catch {
    isModule = !file.endsWith('.cjs');
  }
  let exported;
  if (isModule) {
    const urls = Object.fromEntries(Object.entries(homes).map(([name, home]) => [name, urlOf(home)]));
    const own = JSON.stringify(urlOf(require('node:fs').realpathSync(file)));
    const hooks = `const urls = new Map(Object.entries(${JSON.stringify(urls)}));
      export const resolve = (name, context, next) => next(urls.get(name) ?? name, context);
      export const load = (url, context, next) => next(url, url === ${own} ? { ...context, format: 'module' } : context);`;
    loader.register(`data:text/javascript,${encodeURIComponent(hooks)}`);
    const { default: main, ...named } = await importUrl(urlOf(file));
    exported = { ...(typeof main === 'function' ? { [main.name]: main } : main), ...named };
  } else {
    exported = require(file) ?? {};
  }
  const asOp = (/** @type {any} */ layer) => (/** @type {object} */ given) => {
    const tensors = Object.values(given).filter((value) => value?.dataSync);
    const options = Object.fromEntries(Object.entries(given).filter(([, value]) => !value?.dataSync));
    return layer.apply(tensors.length === 1 ? tensors[0] : tensors, options);
  };
  const isLayer = (/** @type {any} */ value) => typeof value === 'object' && value?.apply && value.getWeights;
  return Object.fromEntries(Object.entries(exported).map(([name, value]) => [name, isLayer(value) ? Object.assign(asOp(value), { isLayer: true }) : value]));
}

/** The functions of the language, and of those of Node's own modules that are loaded. @returns {Set<unknown>} */
function standardFunctions() {
  const loaded = new Set(/** @type {any} */ (process).moduleLoadList);
  const modules = Module.builtinModules.filter((name) => loaded.has(`NativeModule ${name}`)).map((name) => requireHere(name));
  const membersOf = (/** @type {object} */ owner) => Object.values(Object.getOwnPropertyDescriptors(owner)).map(({ value }) => value);
  return new Set([...modules, globalThis, process, Reflect, Object, JSON, Math].flatMap((owner) => [owner, ...membersOf(owner)]));
}

/** @param {string} file @param {string} main The package that exports `tf`. @returns {Promise<Map<string, UserOp>>} */
async function loadUserFile(file, main) {
  if (!fs.existsSync(file)) throw new CannotStart(`there is no file ${file}`);
  if (/\.[cm]?tsx?$/.test(file)) {
    throw new CannotStart(`${file} is TypeScript; compile it first, as with \`npx tsc\`, and name the JavaScript file that this makes`);
  }
  const exported = Object.entries(await loadOps(requireHere, importUrl, path.resolve(file), main));
  const source = fs.readFileSync(file, 'utf8');
  const isImported = (/** @type {any} */ value) => !value.isLayer && !source.includes(Function.prototype.toString.call(value));
  const standard = standardFunctions();
  const ops = exported.filter(([, value]) => typeof value === 'function' && !(isImported(value) && standard.has(value)));
  return new Map(ops.map(([name, value]) => [name, { function: value, isImported: isImported(value) }]));
}

/**
 * A file may set a backend. That stands under `tfjs`, which names none, but `tfjs-wasm` asks for its own.
 * @param {any} tf @param {string} asked @returns {Promise<{backend: string, notes: string[]}>}
 */
async function settleBackend(tf, asked) {
  await new Promise(setImmediate); // The file may not have waited for it.
  await tf.ready();
  const set = tf.getBackend();
  if (set === asked) return { backend: asked, notes: [] };
  if (asked === 'cpu') return { backend: set, notes: [`the op ran on the ${set} backend, which its file sets`] };
  await tf.setBackend(asked);
  return { backend: asked, notes: [`the op ran on the ${asked} backend, as the target asks, though its file sets ${set}`] };
}

/** Those that are not of an installed package. @param {string} file @returns {string[]} */
function loadedFiles(file) {
  return [...(file ? [path.resolve(file)] : []), ...Object.keys(requireHere.cache).filter((name) => !name.includes('/node_modules/'))];
}

module.exports = { loadOps, loadUserFile, loadedFiles, settleBackend };
