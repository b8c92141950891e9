// Writes a script that shows a fault with TensorFlow.js alone.
'use strict';
const path = require('node:path');
const { decode, edited } = require('./channel.js');
const { secondVjp, vjp } = require('./gradients.js');

/** @typedef {import('./channel.js').Value} Value */
/** @typedef {InstanceType<typeof import('./program.js').Step>} Step */

/** JSON that may hold NaN and infinities. Names from a spec appear only through this. @param {any} value @returns {string} */
function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(', ')}]`;
  return typeof value === 'number' ? String(value) : JSON.stringify(value);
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
    ? [`xs: [${step.sources.map(([, source]) => member(source)).join(', ')}]`]
    : step.sources.map(([name, source]) => `${literal(name)}: ${member(source)}`);
  const args = [...inputs, ...step.attributes.map(([name, value]) => `${literal(name)}: ${literal(value)}`)];
  return `[${step.row ? `op_${step.op}` : `ops[${literal(step.op)}]`}({${args.join(', ')}})].flat()`;
}

/** @param {any} assertion @returns {string[]} */
function verdict({ kind, terms, shape, rejects, low, high }) {
  const bound = (/** @type {any} */ value) => String(value).replace('inf', 'Infinity').replace('nan', 'NaN');
  const entry = (/** @type {any} */ term) => `(results[${term.tensor}]?.dataSync()[${term.index}] ?? 0)`;
  if (kind === 'mutates_input') return ["console.log('got:', snapshot(), 'from', before);", 'return snapshot() === before;'];
  if (kind === 'nondeterministic') {
    return [
      `const got = Array.from({length: 20}, () => run()[${terms[0].tensor}].dataSync()[${terms[0].index}]);`,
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
    `const got = ${terms.map((/** @type {any} */ term) => `${term.sign < 0 ? '-' : '+'}${entry(term)}`).join(' ')};`,
    "console.log('got:', got);",
    `return got >= ${bound(low)} && got <= ${bound(high)};`,
  ];
}

/**
 * @param {{title: string, backend: string, packages: string[], file: string}} setting
 * @param {Step[]} steps @param {Map<string, Value>} values @param {any} request @param {Buffer} payload
 * @returns {string}
 */
function write({ title, backend, packages, file }, steps, values, request, payload) {
  const { assertion, order, wrt } = request;
  const query = request.queries[0];
  const tensors = (/** @type {any[]} */ list) => `[${list.map((item) => tensor(item && decode(item, payload))).join(', ')}]`;
  const xs = `[${wrt.map(member).join(', ')}]`;
  const definitions = new Map(steps.flatMap((step) => (step.row ? [[step.op, `const op_${step.op} = (${step.parameters}) => ${step.row.call};`]] : [])));
  const body = [
    `await tf.setBackend('${backend}');`,
    'const t = {};',
    ...[...edited(values, query.edits, payload)].map(([name, value]) => `${member(name)} = ${tensor(value)};`),
    ...(order > 0 ? [`const dys = ${tensors(query.dys)};`] : []),
    ...(order > 1 ? [`const ddxs = ${tensors(query.ddxs)};`] : []),
    'const f = () => {',
    ...steps.map((step) => (step.outs.length > 0 ? `  [${step.outs.map(member).join(', ')}] = ${callOf(step)};` : `  return ${callOf(step)};`)),
    '};',
    `const run = ${['f', `() => vjp(tf, f, ${xs}, dys)`, `() => secondVjp(tf, f, ${xs}, dys, ddxs)`][order]};`,
    ...(assertion.kind === 'mutates_input'
      ? ['const inputs = Object.values(t);', 'const snapshot = () => inputs.map((x) => x.dataSync().join()).join(" ");', 'const before = snapshot();']
      : []),
    `console.log('expected:', ${literal(assertion.expectation)});`,
    'let results;',
    'try {',
    '  results = run();',
    '} catch (error) {',
    "  console.log('got:', String(error));",
    `  return ${assertion.rejects};`,
    '}',
    ...verdict(assertion),
  ];
  return [
    `// ${literal(`${title}: ${assertion.title}`).slice(1, -1).replace(/[^ -~]/g, '?')}`,
    '// Exits non-zero while the fault exists.',
    ...packages.map((name, k) => `${k === 0 ? 'const tf = ' : ''}require('${name}');`),
    ...(file ? [`const ops = require(${literal(path.resolve(file))});`] : []),
    '',
    ...definitions.values(),
    ...[vjp, secondVjp].slice(0, order).map((helper) => `\n${helper}`),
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
