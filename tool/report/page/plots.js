/* global html, svg */
/* exported drawPlots */
'use strict';

// The types of checkers/diagnosis/plots.h. A number that is not finite comes as a string.
/** @typedef {{size: number[], tile: number[], projected?: boolean, cells: (number | string)[][]}} Grid */
/** @typedef {{name: string, last_name?: string, shape: number[], error: number | string, bound: number | string}} Input */
/** @typedef {{input: string, inputs: Input[], map: Grid, jacobian?: Grid}} Plots */
/** @typedef {{at: number, got: number, expected: number, bound: number}} Cell */

/** @param {number | string} value */
const numberOf = (value) => Number(String(value).replace('inf', 'Infinity'));

/** @param {number} value */
function short(value, digits = 3) {
  const rounded = Number(value.toPrecision(digits));
  return rounded !== 0 && (Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e5) ? rounded.toExponential() : String(rounded);
}

/** @param {Cell} cell */
const errorOf = (cell) => Math.abs(cell.got - cell.expected);

/** @param {Cell} cell */
function stateOf(cell) {
  if (!Number.isFinite(cell.got)) return 'odd';
  if (Number.isNaN(cell.expected)) return 'unknown';
  return errorOf(cell) > cell.bound ? 'wrong' : 'right';
}

/** @param {number[]} values */
const largest = (values) => values.reduce((most, v) => (Number.isFinite(v) ? Math.max(most, Math.abs(v)) : most), 0);

/** @param {Grid} grid @returns {Cell[]} */
const cellsOf = (grid) =>
  grid.cells.map((numbers) => {
    const [at, got, expected, bound] = numbers.map(numberOf);
    return { at, got, expected, bound };
  });

/** @param {number} flat @param {number[]} shape */
function coordinates(flat, shape) {
  const index = [];
  for (const length of [...shape].reverse()) {
    index.unshift(flat % length);
    flat = Math.floor(flat / length);
  }
  return index;
}

/** @param {Cell} cell */
function describeCell(cell) {
  if (Number.isNaN(cell.expected)) return `claimed ${short(cell.got, 6)}; the true value is not known`;
  const verdict = stateOf(cell) === 'wrong' ? `, off by ${short(errorOf(cell))}` : '';
  return `claimed ${short(cell.got, 6)}, true ${short(cell.expected, 6)}${verdict}`;
}

/**
 * Claimed values, true ones and the error, side by side. Pointing at a cell reads it out.
 * @param {Grid} grid
 * @param {(row: number, column: number) => string} label
 */
function heatMaps(grid, label) {
  const cells = cellsOf(grid);
  const [down, across] = grid.size.map((length, axis) => Math.ceil(length / grid.tile[axis]));
  const scale = largest(cells.flatMap((cell) => [cell.got, cell.expected]));
  const wrong = cells.filter((cell) => stateOf(cell) === 'wrong');
  const worstError = largest(wrong.map(errorOf));
  /** @param {number} value @returns {[string, number]} */
  const byValue = (value) => [value < 0 ? 'negative' : 'positive', (Math.abs(value) / scale || 0) ** 0.7];
  /** @type {Record<string, (cell: Cell) => [string, number]>} */
  const paints = {
    claimed: (cell) => (Number.isFinite(cell.got) ? byValue(cell.got) : ['odd', 1]),
    true: (cell) => (Number.isNaN(cell.expected) ? ['unknown', 0.4] : byValue(cell.expected)),
    error: (cell) => [
      stateOf(cell),
      { wrong: 0.3 + (0.7 * errorOf(cell)) / worstError, right: 0, unknown: 0.4, odd: 1 }[stateOf(cell)],
    ],
  };
  const readout = html('p', { class: 'readout' });
  const pointers = Object.keys(paints).map(() => svg('rect', { class: 'pointed', width: 1, height: 1 }));
  /** @param {number} at */
  const point = (at) => {
    const [row, column] = coordinates(at, [down, across]);
    const cell = cells.find((each) => each.at === at) ?? { at, got: 0, expected: 0, bound: 0 };
    readout.textContent = `${label(row, column)}: ${describeCell(cell)}`;
    for (const pointer of pointers) pointer.setAttribute('transform', `translate(${column} ${row})`);
  };
  const isStacked = across > 3 * down && (across > 16 || down === 1);
  const hasRules = across <= (isStacked ? 64 : 24) && down <= 24;
  const rules = [
    ...Array.from({ length: hasRules ? across - 1 : 0 }, (_, k) => `M${k + 1} 0v${down}`),
    ...Array.from({ length: hasRules ? down - 1 : 0 }, (_, k) => `M0 ${k + 1}h${across}`),
  ];
  const panels = Object.entries(paints).map(([name, paint], k) => {
    const squares = cells.map((cell) => {
      const [kind, strength] = paint(cell);
      const [y, x] = coordinates(cell.at, [down, across]);
      return strength > 0 && svg('rect', { class: kind, x, y, width: 1, height: 1, 'fill-opacity': strength.toFixed(3) });
    });
    const box = { viewBox: `0 0 ${across} ${down}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': name };
    const picture = svg('svg', { class: `heat ${name}`, ...box }, ...squares, svg('path', { d: rules.join('') }), pointers[k]);
    picture.onpointermove = picture.onpointerdown = (event) => {
      const { left, top, width, height } = picture.getBoundingClientRect();
      /** @param {number} share @param {number} count */
      const step = (share, count) => Math.max(0, Math.min(count - 1, Math.floor(share * count)));
      point(step((event.clientY - top) / height, down) * across + step((event.clientX - left) / width, across));
    };
    return html('figure', {}, html('figcaption', {}, name), picture);
  });
  const odd = cells.find((cell) => stateOf(cell) === 'odd');
  point((odd ?? wrong.find((cell) => errorOf(cell) === worstError))?.at ?? 0);
  const keys = [
    cells.some((cell) => cell.got < 0 || cell.expected < 0) && ['negative', `−${short(scale)}`],
    scale > 0 && ['positive', `+${short(scale)}`],
    wrong.length > 0 && ['wrong', `off by up to ${short(worstError)}`],
    odd && ['odd', 'not finite'],
    cells.some((cell) => Number.isNaN(cell.expected)) && ['unknown', 'no derivative, or not measured'],
  ];
  const legend = keys.map((key) => key && html('span', { class: key[0] }, html('i', {}), key[1]));
  const style = `--widest: ${Math.max(64, across * Math.min(isStacked ? 34 : 44, Math.max(250 / down, 12)))}px`;
  return html('div', { class: isStacked ? 'panels stacked' : 'panels', style }, ...panels, html('p', { class: 'legend' }, ...legend), readout);
}

/** Right entries lie on the diagonal, and a wrong factor is another line. @param {Grid} grid */
function scatter(grid) {
  const cells = cellsOf(grid).filter((cell) => Number.isFinite(cell.got) && Number.isFinite(cell.expected));
  if (cells.length < 2) return null;
  const values = cells.flatMap((cell) => [cell.got, cell.expected]);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const [side, margin, left] = [160, 8, 56];
  /** @param {number} value */
  const along = (value) => margin + ((side - 2 * margin) * (value - low)) / (high - low || 1);
  const dots = cells.map((cell) =>
    svg('circle', { class: stateOf(cell), cx: left + along(cell.expected), cy: side - along(cell.got), r: cells.length > 100 ? 2 : 3.2 },
      svg('title', {}, describeCell(cell))));
  /** @type {(x: number, y: number, anchor: string, text: string) => SVGElement} */
  const tick = (x, y, anchor, text) => svg('text', { x, y, 'text-anchor': anchor }, text);
  const picture = svg('svg', { viewBox: `0 0 ${left + side + 4} ${side + 18}`, role: 'img', 'aria-label': 'claimed against true' },
    svg('rect', { x: left, y: 0, width: side, height: side, rx: 3 }),
    svg('path', { d: `M${left} ${side}l${side} ${-side}` }),
    ...dots,
    tick(left - 5, margin + 4, 'end', short(high, 2)),
    tick(left - 5, side / 2 + 4, 'end', 'claimed'),
    tick(left - 5, side - margin + 4, 'end', short(low, 2)),
    tick(left, side + 14, 'start', short(low, 2)),
    tick(left + side / 2, side + 14, 'middle', 'true'),
    tick(left + side, side + 14, 'end', short(high, 2)));
  return html('figure', { class: 'scatter' }, picture);
}

/** @param {Input[]} inputs @param {Map<string, HTMLElement>} buttons They stand in for some of the names. */
function errorBars(inputs, buttons) {
  const decades = 12;
  const rows = inputs.flatMap((input) => {
    const error = numberOf(input.error);
    const state = Number.isNaN(error) ? 'unknown' : error > numberOf(input.bound) ? 'wrong' : 'right';
    const width = Math.max(0, Math.min(1, 1 + Math.log10(error) / decades)) || 0;
    const texts = {
      unknown: 'not known',
      wrong: Number.isFinite(error) ? short(error, 2) : 'not finite',
      right: `< ${short(numberOf(input.bound), 1)}`,
    };
    return [
      html('span', { class: state }, input.last_name ? `${input.name} … ${input.last_name}` : (buttons.get(input.name) ?? input.name)),
      html('div', { class: 'track' }, html('div', { class: state, style: `width: ${100 * width}%` })),
      html('span', { class: state }, texts[state]),
    ];
  });
  const ticks = ['1e-12', '1e-9', '1e-6', '1e-3', '1'].map((text) => html('span', {}, text));
  return html('div', { class: 'bars' }, ...rows, html('div', { class: 'ticks' }, ...ticks));
}

/** @type {(title: string, remark: string, ...content: Child[]) => HTMLElement} */
const section = (title, remark, ...content) =>
  html('section', {}, html('h2', {}, title, ' ', html('span', { class: 'faint' }, remark)), html('div', { class: 'figures' }, ...content));

/** @param {Input} input @param {Grid} grid */
function gradientSection({ name, shape }, grid) {
  const isTiled = grid.tile[0] * grid.tile[1] > 1;
  /** @param {number} axis @param {number} k */
  const span = (axis, k) => `${k * grid.tile[axis]}:${Math.min((k + 1) * grid.tile[axis], grid.size[axis])}`;
  /** @param {number} row @param {number} column */
  const label = (row, column) => {
    if (!isTiled) return `${name}[${coordinates(row * grid.size[1] + column, shape).join(', ')}]`;
    return shape.length > 1 ? `rows ${span(0, row)}, columns ${span(1, column)}` : `${name}[${span(1, column)}]`;
  };
  const remarks = [
    `[${shape.join(', ')}]`,
    shape.length > 2 && 'the last axis runs across',
    isTiled && `a cell is ${grid.projected ? 'a random slope in' : 'the worst of'} ${grid.tile.join(' × ')} entries`,
  ];
  return section(`Gradient of ${name}`, remarks.filter(Boolean).join('; '), heatMaps(grid, label), scatter(grid));
}

/** @param {Plots} plots */
function inputSections({ input: name, inputs, map, jacobian }) {
  const input = inputs.find((each) => each.name === name) ?? inputs[0];
  const maps = jacobian && heatMaps(jacobian, (row, column) => `output ${row} by ${name}[${coordinates(column, input.shape).join(', ')}]`);
  return [...(maps ? [section('Jacobian', `outputs down, entries of ${name} across`, maps)] : []), gradientSection(input, map)];
}

/** The error of every input, and the maps of one, which a click chooses. @param {Plots[]} ofFindings */
function drawPlots(ofFindings) {
  const chosen = html('div', { class: 'chosen' });
  /** @type {Map<string, HTMLElement>} */
  const buttons = new Map();
  const fullest = ofFindings.reduce((a, b) => (b.inputs.length > a.inputs.length ? b : a));
  const inputs = new Map(fullest.inputs.map((input) => [input.name, input]));
  for (const plots of ofFindings) {
    if (buttons.has(plots.input)) continue;
    const button = html('button', { type: 'button' }, plots.input);
    button.onclick = () => {
      for (const each of buttons.values()) each.setAttribute('aria-pressed', String(each === button));
      chosen.replaceChildren(...inputSections(plots));
    };
    buttons.set(plots.input, button);
    // A finding has measured its own input more closely.
    const own = plots.inputs.find((input) => input.name === plots.input);
    if (own && !inputs.get(own.name)?.last_name) inputs.set(own.name, own);
  }
  buttons.get(ofFindings[0].input)?.click();
  const remark = `in order, as a share of its norm${buttons.size > 1 ? '; choose a name for its map' : ''}`;
  return [inputs.size > 1 && section('Error of each gradient', remark, errorBars([...inputs.values()], buttons)), chosen];
}
