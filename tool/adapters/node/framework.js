// Finds TensorFlow.js, as Node would from the working folder.
'use strict';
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
 * @param {string} url @returns {Promise<unknown>}
 */
function importUrl(url) {
  const importer = /** @type {any} */ (new Module('importer'));
  importer._compile('module.exports = (url) => import(url);', path.join(process.cwd(), 'gradcheck.js'));
  return importer.exports(url);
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
    await importUrl(pathToFileURL(requireHere.resolve(gradients)).href);
    // A repro script is for a bug report, so it takes the same gradients from the whole package.
    packages.push('@tensorflow/tfjs');
  }
  if (!tf.getGradient('Add')) {
    throw new CannotStart('this build of tfjs-core has no gradients; install them with `npm install @tensorflow/tfjs`');
  }
}

module.exports = { CannotStart, importUrl, loadFramework, requireHere };
