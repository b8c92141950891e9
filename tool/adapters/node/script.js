// Writes a script that shows a fault with TensorFlow.js alone.
'use strict';
const path = require('node:path');
const { decode, edited } = require('./channel.js');
const { flatten, interleaved, recorded, secondVjp, seed, vjp } = require('./gradients.js');
const { loadOps } = require('./user_file.js');
const { Variables } = require('./variables.js');

/** @typedef {import('./channel.js').Value} Value */
/** @typedef {InstanceType<typeof import('./program.js').Step>} Step */

/** JSON that may hold NaN and infinities. Names from a spec appear only through this. @param {any} value @returns {string} */
function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(', ')}]`;
  if (typeof value === 'object' && value !== null) return objectOf(Object.entries(value).map(([name, item]) => [name, literal(item)]));
  return typeof value === 'number' ? String(value) : JSON.stringify(value);
}

/** In brackets, even `__proto__` is a key like any other. @param {string[][]} members Names, and code. @returns {string} */
function objectOf(members) {
  return `{${members.map(([name, code]) => `${/^[a-z]\w*$/i.test(name) ? name : `[${literal(name)}]`}: ${code}`).join(', ')}}`;
}

/** @param {Value | null} value @returns {string} */
function tensor(value) {
  return value ? `tf.tensor(${literal([...value.data])}, ${literal(value.shape)}, '${value.dtype}')` : 'null';
}

/** @param {string} name @returns {string} */
function member(name) {
  return /^[a-z]\w*$/i.test(name) ? `t.${name}` : `t[${literal(name)}]`;
}

/** @param {Step} step @returns {string} */
function callOf(step) {
  const inputs = step.isVariadic
    ? [['xs', `[${step.sources.map(([, source]) => member(source)).join(', ')}]`]]
    : step.sources.map(([name, source]) => [name, member(source)]);
  const args = objectOf([...inputs, ...step.attributes.map(([name, value]) => [name, literal(value)])]);
  return `flatten(await ${step.row ? `op_${step.op}` : `ops[${literal(step.op)}]`}(${args}))`;
}

/** @param {any} assertion @returns {string[]} */
function verdict({ kind, terms, shape, rejects, low, high }) {
  const bound = (/** @type {any} */ value) => String(value).replace('inf', 'Infinity').replace('nan', 'NaN');
  if (kind === 'mutates_input') return ["console.log('got:', snapshot(), 'from', before);", 'return snapshot() === before;'];
  if (kind === 'nondeterministic') {
    return [
      'const got = [];',
      `while (got.length < 20) got.push((await run())[${terms[0].tensor}].dataSync()[${terms[0].index}]);`,
      "console.log('got:', got);",
      `return Math.max(...got) - Math.min(...got) <= ${high - low};`,
    ];
  }
  if (shape) {
    return [`const got = results[${shape.tensor}]?.shape;`, "console.log('got: shape', got);", `return JSON.stringify(got) === '${JSON.stringify(shape.shape)}';`];
  }
  if (terms.length === 0) {
    return [
      "console.log('got:', results.map((r) => r && {shape: r.shape, data: [...r.dataSync()]}));",
      rejects ? 'return false;' : 'return results.every((r) => !r || r.dataSync().length === r.shape.reduce((a, b) => a * b, 1));',
    ];
  }
  return [
    `const entries = ${literal(terms.map((/** @type {any} */ term) => [term.tensor, term.index, term.sign]))}; // Result, index, factor.`,
    'const data = results.map((result) => result?.dataSync());',
    'const got = entries.reduce((sum, [k, i, factor]) => sum + factor * (data[k]?.[i] ?? 0), 0);',
    "console.log('got:', got);",
    `return got >= ${bound(low)} && got <= ${bound(high)};`,
  ];
}

/**
 * @param {{title: string, backend: string, packages: string[], file: string, suiteOps: string[], variableNames: Map<string, string>}} setting
 * @param {Step[]} steps @param {Map<string, Value>} values @param {any} request @param {Buffer} payload
 * @returns {string}
 */
function write({ title, backend, packages, file, suiteOps, variableNames }, steps, values, request, payload) {
  const isSeeded = Boolean(file) || suiteOps.length > 0;
  const { assertion, order, wrt, unused = [], companion } = request;
  const query = request.queries[0];
  const tensors = (/** @type {any[]} */ list) => `[${list.map((item) => tensor(item && decode(item, payload))).join(', ')}]`;
  const inputs = (/** @type {Map<string, Value>} */ given) => objectOf([...given].map(([name, value]) => [name, tensor(value)]));
  const definitions = new Map(steps.flatMap((step) => (step.row ? [[step.op, `const op_${step.op} = (${step.parameters}) => ${step.row.call};`]] : [])));
  const own = edited(values, query.edits, payload);
  const inOrder = (/** @type {string[]} */ pair) => `[${(companion.first ? pair.reverse() : pair).join(', ')}]`;
  const pass = "(await recorded(tf, [() => f(t, 0)]))[0]";
  const call = companion
    ? `interleaved(tf, await recorded(tf, ${inOrder(['() => f(t, 0)', '() => f(other, 1)'])}), ${inOrder(['wanted(t)', 'wanted(other)'])}, [dys, dys], ${Number(companion.first)})`
    : ['f(t, 0)', `vjp(tf, ${pass}, wanted(t), dys)`, `secondVjp(tf, ${pass}, wanted(t), dys, ddxs)`][order];
  const owns = variableNames.size > 0;
  const bind = (/** @type {string} */ name) => `Object.assign(${name}, Object.fromEntries(variables.bind(new Map(Object.entries(${name})), new Map(${literal([...variableNames])}))));`;
  const body = [
    '// Written like this, it runs both as a CommonJS and as an ES module.',
    "const require = (await import('node:module')).createRequire(process.argv[1]);",
    ...packages.map((name, k) => `${k === 0 ? 'const tf = ' : ''}require('${name}');`),
    ...(file ? [`const ops = await loadOps(require, (url) => import(url), ${literal(path.resolve(file))}, '${packages[0]}');`, 'await new Promise(setImmediate);'] : []),
    ...(isSeeded && !file ? ['const ops = {};'] : []),
    ...suiteOps,
    `await tf.setBackend('${backend}');`,
    ...definitions.values(),
    `const t = ${inputs(own)};`,
    ...(companion ? [`const other = ${inputs(edited(own, companion.edits, payload))};`] : []),
    ...(order > 0 ? [`const dys = ${tensors(query.dys.map((/** @type {any} */ dy, /** @type {number} */ k) => (unused.includes(k) ? null : dy)))};`] : []),
    ...(order > 0 ? [`const wanted = (t) => [${wrt.map(member).join(', ')}];`] : []),
    ...(order > 1 ? [`const ddxs = ${tensors(query.ddxs)};`] : []),
    ...(owns ? ['const variables = new Variables(tf);'] : []),
    'const f = async (inputs, draw) => {',
    ...(owns ? ['  variables.reset();'] : []),
    '  const t = Object.assign(Object.create(null), inputs);',
    ...(isSeeded ? ['  seed(draw);'] : []),
    ...steps.map((step) => (step.outs.length > 0 ? `  [${step.outs.map(member).join(', ')}] = ${callOf(step)};` : `  return ${callOf(step)};`)),
    '};',
    ...(owns ? ['variables.remember();', 'await f(t, 0).catch(() => {}); // A layer makes its weights in its first call.', 'variables.remember();'] : []),
    ...(owns ? [...(companion ? [bind('other')] : []), bind('t')] : []),
    `const run = async () => ${call};`,
    ...(assertion.kind === 'mutates_input'
      ? ['const inputs = Object.values(t);', 'const snapshot = () => inputs.map((x) => x.dataSync().join()).join(" ");', 'const before = snapshot();']
      : []),
    `console.log('expected:', ${literal(assertion.expectation)});`,
    'let results;',
    'try {',
    '  results = await run();',
    '} catch (error) {',
    "  console.log('got:', String(error));",
    `  return ${assertion.rejects};`,
    '}',
    ...verdict(assertion),
  ];
  return [
    `// ${literal(`${title}: ${assertion.title}`).slice(1, -1).replace(/[^ -~]/g, '?')}`,
    '// Exits non-zero while the fault exists.',
    ...[flatten, ...(isSeeded ? [seed] : []), ...(file ? [loadOps] : []), ...(owns ? [Variables] : []), ...(order > 0 ? [recorded] : []), ...[vjp, secondVjp].slice(0, order), ...(companion ? [interleaved] : [])].map((helper) => `\n${helper}`),
    '',
    'async function isFixed() {',
    ...body.map((line) => `  ${line}`),
    '}',
    '',
    'isFixed().then((fixed) => process.exit(fixed ? 0 : 1));',
    '',
  ].join('\n');
}

module.exports = { write };
