/* global document */
'use strict';
// node report_browser.js BROWSER FOLDER [SHOTS]: opens the pages that test_html.py has written to FOLDER, and prints
// what they show. With SHOTS, it leaves a picture of each there, in light, in dark and at a phone's width.
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { chromium } = require('playwright-core');

const [executablePath, folder, shots] = process.argv.slice(2);
const VIEWS = { light: ['light', 1100], dark: ['dark', 1100], phone: ['light', 375] };

const texts = (page, selector) => page.locator(selector).allTextContents();

async function filtered(page, words) {
  await page.fill('#words', words);
  return { count: await page.textContent('#count'), names: await texts(page, '.whereabouts :first-child') };
}

const VISITS = {
  async op(page) {
    const jacobian = page.locator('section', { hasText: 'Jacobian' });
    const { width, height } = await jacobian.locator('.heat.true').boundingBox();
    await jacobian.locator('.heat.true').hover({ position: { x: 2, y: height - 2 } });
    return {
      isSquare: Math.abs(width - height) < 2,
      wrongCells: await jacobian.locator('.heat.error .wrong').count(),
      readout: await jacobian.locator('.readout').textContent(),
      dots: await page.locator('.scatter circle').count(),
    };
  },
  async model(page) {
    await page.click('.bars button:text-is("1.up.bias")');
    return {
      wrong: await texts(page, '.bars > span.wrong:nth-child(3n + 1)'),
      right: await texts(page, '.bars > span.right:nth-child(3n + 1)'),
      chosen: await page.textContent('.chosen h2'),
    };
  },
  fuzz: async (page) => ({ all: await filtered(page, ''), none: await filtered(page, 'no such words') }),
  async many(page) {
    const cards = await page.locator('.case').count();
    await page.click('#more');
    const more = await page.locator('.case').count();
    await page.click('#verdicts .fail');
    const failing = await filtered(page, '');
    await page.click('#verdicts .fail');
    const square = await filtered(page, 'SQUARE float64');
    const script = await filtered(page, '<script>');
    return { cards, more, failing, square, script, text: await page.textContent('main') };
  },
  async notebook(page) {
    await page.frameLocator('iframe').locator('.heat').first().waitFor();
    await page.waitForFunction(() => {
      const frame = document.querySelector('iframe');
      return frame.style.height !== '480px' && frame.contentDocument.documentElement.scrollHeight <= frame.clientHeight;
    });
    return { headline: await page.frameLocator('iframe').locator('.headline').textContent() };
  },
};

async function visit(browser, name) {
  const page = await browser.newPage();
  const seen = { complaints: [], views: {} };
  const url = pathToFileURL(path.resolve(folder, `${name}.html`)).href;
  page.on('request', (request) => request.url() !== url && seen.complaints.push(request.url()));
  page.on('console', (message) => seen.complaints.push(message.text()));
  page.on('pageerror', (error) => seen.complaints.push(error.message));
  await page.goto(url);
  for (const [view, [colorScheme, width]] of Object.entries(VIEWS)) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 1000 });
    seen.views[view] = await page.evaluate(() => ({
      background: document.defaultView.getComputedStyle(document.documentElement).backgroundColor,
      overflows: document.documentElement.scrollWidth > document.documentElement.clientWidth,
    }));
    if (shots) await page.screenshot({ path: path.join(shots, `${name}-${view}.png`), fullPage: name !== 'many' });
  }
  seen.totals = await texts(page, '#totals span');
  seen.places = await texts(page, '.place');
  Object.assign(seen, await VISITS[name](page));
  seen.scripts = await page.locator('script, img').count();
  await page.close();
  return seen;
}

async function main() {
  const browser = await chromium.launch({ executablePath });
  const seen = {};
  try {
    for (const name of Object.keys(VISITS)) seen[name] = await visit(browser, name);
  } finally {
    await browser.close();
  }
  console.log(JSON.stringify(seen));
}

main();
