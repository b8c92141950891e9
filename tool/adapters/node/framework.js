// Finds TensorFlow.js and the user's file, as Node would from the working folder.
'use strict';
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');

const requireHere = Module.createRequire(path.join(process.cwd(), 'gradcheck.js'));

/** Carries a message that is complete without a stack. */
class CannotStart extends Error {}

/** @param {string} name @returns {boolean} */
function isInstalled(name) {
  try {
    return Boolean(requireHere.resolve(name));
  } catch {
    return false;
  }
}

/**
 * @param {string} backend `cpu` or `wasm`
 * @returns {Promise<{tf: any, packages: string[]}>} The first package is the one that exports `tf`.
 */
async function loadFramework(backend) {
  const packages = isInstalled('@tensorflow/tfjs') ? ['@tensorflow/tfjs'] : ['@tensorflow/tfjs-core'];
  if (backend === 'wasm' || packages[0].endsWith('core')) packages.push(`@tensorflow/tfjs-backend-${backend}`);
  const install = `npm install @tensorflow/tfjs${backend === 'wasm' ? ' @tensorflow/tfjs-backend-wasm' : ''}`;
  if (!packages.every(isInstalled)) {
    throw new CannotStart(`TensorFlow.js is not installed in ${process.cwd()} or on NODE_PATH; install it with \`${install}\``);
  }
  const tf = packages.map((name) => requireHere(name))[0];
  if (!tf.getGradient('Add')) await registerCoreGradients(tf, packages);
  if (!(await tf.setBackend(backend))) throw new CannotStart(`the ${backend} backend of TensorFlow.js did not start`);
  return { tf, packages };
}

/**
 * This adapter is evaluated from memory, where `import()` is not available; in a module that Node compiles, it is.
 * @param {string} file @returns {Promise<unknown>}
 */
function importFile(file) {
  const importer = /** @type {any} */ (new Module('importer'));
  importer._compile('module.exports = (url) => import(url);', path.join(process.cwd(), 'gradcheck.js'));
  return importer.exports(pathToFileURL(file).href);
}

/** Node's module hooks for sources written for bundlers: ES modules whose imports have no extension. */
const BUNDLER_HOOKS = `
  export const resolve = (name, context, next) => next(name.startsWith('.') && !name.endsWith('.js') ? name + '.js' : name, context);
  export const load = (url, context, next) => next(url, url.includes('/tfjs-core/dist/') ? { ...context, format: 'module' } : context);`;

/**
 * The Node bundle of tfjs-core registers no gradient, which would look like a hundred faults. The
 * package ships them as ES modules, which share the bundle's engine and registry.
 * @param {any} tf @param {string[]} packages
 */
async function registerCoreGradients(tf, packages) {
  const gradients = '@tensorflow/tfjs-core/dist/register_all_gradients.js';
  if (isInstalled(gradients) && typeof Module.register === 'function') {
    Module.register(`data:text/javascript,${encodeURIComponent(BUNDLER_HOOKS)}`);
    // Those modules expect a bundler's `require`.
    Object.assign(globalThis, { require: requireHere });
    await importFile(requireHere.resolve(gradients));
    // A repro script is for a bug report, so it takes the same gradients from the whole package.
    packages.push('@tensorflow/tfjs');
  }
  if (!tf.getGradient('Add')) {
    throw new CannotStart('this build of tfjs-core has no gradients; install them with `npm install @tensorflow/tfjs`');
  }
}

/** @typedef {{function: Function, isImported: boolean}} UserOp */

/** The functions of the language, and of those of Node's own modules that are loaded. @returns {Set<unknown>} */
function standardFunctions() {
  const loaded = new Set(/** @type {any} */ (process).moduleLoadList);
  const modules = Module.builtinModules.filter((name) => loaded.has(`NativeModule ${name}`)).map((name) => requireHere(name));
  const membersOf = (/** @type {object} */ owner) => Object.values(Object.getOwnPropertyDescriptors(owner)).map(({ value }) => value);
  return new Set([...modules, globalThis, process, Reflect, Object, JSON, Math].flatMap((owner) => [owner, ...membersOf(owner)]));
}

/** @param {string} file @param {string} main The package that exports `tf`. @returns {Map<string, UserOp>} */
function loadUserFile(file, main) {
  if (!fs.existsSync(file)) throw new CannotStart(`there is no file ${file}`);
  // Wherever the file lies, it must get the TensorFlow.js that is being checked.
  const loader = /** @type {any} */ (Module);
  const resolve = loader._resolveFilename;
  const ours = requireHere.resolve(main);
  const core = Module.createRequire(ours).resolve('@tensorflow/tfjs-core');
  loader._resolveFilename = (/** @type {string} */ name, /** @type {unknown[]} */ ...rest) => {
    if (name === '@tensorflow/tfjs') return ours;
    return name === '@tensorflow/tfjs-core' ? core : resolve.call(Module, name, ...rest);
  };
  const exported = Object.entries(requireHere(path.resolve(file)) ?? {});
  const source = fs.readFileSync(file, 'utf8');
  const isImported = (/** @type {Function} */ value) => !source.includes(Function.prototype.toString.call(value));
  const standard = standardFunctions();
  const ops = exported.filter(([, value]) => typeof value === 'function' && !(isImported(value) && standard.has(value)));
  return new Map(ops.map(([name, value]) => [name, { function: value, isImported: isImported(value) }]));
}

/** Those that are not of an installed package. @returns {string[]} */
function loadedFiles() {
  return Object.keys(requireHere.cache).filter((file) => !file.includes('/node_modules/'));
}

module.exports = { CannotStart, loadFramework, loadUserFile, loadedFiles };
