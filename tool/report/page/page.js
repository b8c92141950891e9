/* global html, drawPlots */
/* exported showReport */
'use strict';

// What tool/report/html.cpp writes.
/** @typedef {{where: string, line: number, function: string, what: string, source: string}} Place */
/** @typedef {{cause: string, unplaced: string, places: Place[]}} Fault */
/** @typedef {{name: string, op: string, verdict: string, headline: string, where: string, details: string,
 *   faults?: Fault[], plots?: Plots[], lacks_plots?: boolean, red?: boolean, alike?: number}} Case */
/** @typedef {{target: string, counts: Record<string, number>, errors: string[], remarks: string[], cases: Case[]}} PageData */

const CASES_AT_A_TIME = 100;
const OPEN_AT_FIRST = 3;
const VERDICTS = ['fail', 'inconclusive', 'unsupported', 'pass'];

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {number} count */
const grouped = (count) => count.toLocaleString('en');

/**
 * The text report's fields. Each is a label, then a value that starts at a fixed column.
 * @param {string} details
 * @param {string[]} drawn The labels that the page shows in another way.
 */
function fields(details, drawn) {
  const column = 12;
  const items = details.trimEnd().split(/\n(?= {2}\S)/).flatMap((field) => {
    const label = field.slice(0, column).trim();
    const value = field.split('\n').map((line) => line.slice(column)).join('\n');
    return drawn.includes(label) ? [] : [html('dt', label === 'also' ? { class: 'also' } : {}, label), html('dd', {}, html('pre', {}, value))];
  });
  return html('dl', {}, ...items);
}

/** @param {Place} place */
function placeCard(place) {
  return html('div', { class: 'place' },
    html('p', {}, html('span', { class: 'mono' }, `${place.where} in ${place.function}`), ' ', html('b', {}, place.what)),
    place.source && html('pre', {}, html('span', { class: 'faint' }, String(place.line)), html('span', {}, place.source)));
}

/** @param {Case} shown */
function caseBody({ faults = [], plots = [], lacks_plots, details }) {
  const parts = faults.flatMap((fault, k) => [
    ...fault.places.map(placeCard),
    k === 0 && fault.cause && html('p', { class: 'cause' }, fault.cause),
    fault.unplaced && html('p', { class: 'faint' }, fault.unplaced),
  ]);
  const excuse = lacks_plots && html('p', { class: 'faint' }, 'This page is too long to hold every plot. Run the case alone for its own.');
  const drawn = ['at', ...(faults.length === 1 ? ['cause'] : []), ...(plots.length > 0 ? ['map'] : [])];
  return html('div', { class: 'body' }, ...parts, ...(plots.length > 0 ? drawPlots(plots) : []), excuse, fields(details, drawn));
}

/** Its body is drawn when it is first opened. @param {Case} shown @param {boolean} isOpen */
function caseCard(shown, isOpen) {
  const others = (shown.alike ?? 1) - 1;
  const whereabouts = [shown.name, shown.where, others > 0 && `the smallest of ${grouped(others + 1)} like cases`];
  const tone = shown.red ? 'fail' : shown.verdict === 'fail' ? 'known' : shown.verdict;
  const card = html('details', { class: `case ${tone}`, ...(isOpen && { open: '' }) },
    html('summary', {},
      html('span', { class: 'verdict' }, shown.verdict),
      html('span', { class: 'headline' }, shown.headline),
      html('span', { class: 'whereabouts' }, ...whereabouts.map((text) => text && html('span', {}, text)))));
  const fill = () => card.childElementCount === 1 && card.append(caseBody(shown));
  card.ontoggle = fill;
  if (isOpen) fill();
  return card;
}

/** @param {PageData} report */
function showTotals({ target, counts, errors, remarks }) {
  const present = VERDICTS.filter((verdict) => counts[verdict] > 0);
  /** @param {string} verdict */
  const total = (verdict) => `${grouped(counts[verdict])} ${verdict}`;
  document.title = `gradcheck: ${present.map(total).join(', ') || 'no cases'}`;
  byId('target').append(html('b', {}, 'gradcheck'), ' ', target);
  byId('totals').append(...present.flatMap((verdict) => [html('span', { class: verdict }, total(verdict)), ' ']));
  if (present.length === 0) byId('totals').append('No case was run');
  byId('shares').append(...present.map((verdict) => html('div', { class: verdict, style: `flex: ${counts[verdict]}` })));
  for (const error of errors) byId('remarks').append(html('pre', { class: 'fail' }, error));
  for (const remark of remarks) byId('remarks').append(html('p', {}, remark));
}

/** One case of each cause comes first. @param {Case} each */
const rank = (each) => (each.alike ? 0 : 10) + (each.red ? 0 : 1 + VERDICTS.indexOf(each.verdict));

/** @param {Case[]} cases */
function showCases(cases) {
  const ordered = [...cases].sort((a, b) => rank(a) - rank(b));
  const words = /** @type {HTMLInputElement} */ (byId('words'));
  const chosen = new Set();
  /** @type {string[] | undefined} */
  let texts;
  let matching = ordered;
  const showMore = () => {
    const start = byId('cases').childElementCount;
    const next = matching.slice(start, start + CASES_AT_A_TIME);
    byId('cases').append(...next.map((each, k) => caseCard(each, matching.length === 1 || (start + k < OPEN_AT_FIRST && !!each.alike))));
    const count = start + next.length;
    byId('more').hidden = count === matching.length;
    byId('count').textContent = [
      matching.length < cases.length && `${grouped(matching.length)} of ${grouped(cases.length)} cases match.`,
      count < matching.length && `These are the first ${grouped(count)}.`,
    ].filter(Boolean).join(' ');
  };
  const filter = () => {
    const wanted = words.value.toLowerCase().split(/\s+/).filter(Boolean);
    const all = (texts ??= ordered.map((each) => [each.op, each.where, each.headline, each.details].join(' ').toLowerCase()));
    matching = ordered.filter((each, k) => (chosen.size === 0 || chosen.has(each.verdict)) && wanted.every((word) => all[k].includes(word)));
    byId('cases').replaceChildren();
    showMore();
  };
  for (const verdict of VERDICTS) {
    const count = cases.filter((each) => each.verdict === verdict).length;
    if (count === 0 || count === cases.length) continue;
    const button = html('button', { type: 'button', class: verdict, 'aria-pressed': 'false' }, `${verdict} ${grouped(count)}`);
    button.onclick = () => {
      if (!chosen.delete(verdict)) chosen.add(verdict);
      button.setAttribute('aria-pressed', String(chosen.has(verdict)));
      filter();
    };
    byId('verdicts').append(button);
  }
  words.oninput = filter;
  byId('more').onclick = showMore;
  byId('filter').hidden = cases.length === 0;
  showMore();
}

/** In a notebook, the page is in a frame that has to grow with it. */
function fitFrame() {
  const frame = /** @type {HTMLElement | null} */ (window.frameElement);
  if (!frame) return;
  document.documentElement.classList.add('framed');
  new ResizeObserver(() => (frame.style.height = `${document.documentElement.offsetHeight + 2}px`)).observe(document.documentElement);
}

function showReport() {
  /** @type {PageData} */
  const report = JSON.parse(byId('report').textContent ?? '');
  const total = Object.values(report.counts).reduce((sum, count) => sum + count);
  document.documentElement.classList.toggle('alone', total === 1 && report.cases.length === 1);
  fitFrame();
  showTotals(report);
  showCases(report.cases);
}
