// Finds TensorFlow.js and the user's file, as Node would from the working folder.
'use strict';
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');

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
  if (!tf.getGradient('Add')) registerCoreGradients(tf, packages);
  if (!(await tf.setBackend(backend))) throw new CannotStart(`the ${backend} backend of TensorFlow.js did not start`);
  return { tf, packages };
}

/**
 * The Node bundle of tfjs-core registers no gradient, which would look like a hundred faults. Its
 * browser bundle is the same library with them, and shares the registry.
 * @param {any} tf @param {string[]} packages
 */
function registerCoreGradients(tf, packages) {
  for (const name of ['@tensorflow/tfjs-layers', '@tensorflow/tfjs-core/dist/tf-core.js']) {
    if (tf.getGradient('Add') || !isInstalled(name)) continue;
    requireHere(name);
    packages.push(name);
  }
  if (!tf.getGradient('Add')) {
    throw new CannotStart('this build of tfjs-core has no gradients; install them with `npm install @tensorflow/tfjs`');
  }
}

/** @param {string} file @param {string} main The package that exports `tf`. @returns {Map<string, Function>} */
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
  return new Map(exported.filter(([, value]) => typeof value === 'function'));
}

module.exports = { CannotStart, loadFramework, loadUserFile };
