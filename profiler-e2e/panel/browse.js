// browse.js CHROMIUM BUNDLE ANSWER SCREENSHOT: shows an answer of SelectMergeStacktraces in the panel, and prints
// what a user sees as JSON.
const fs = require('node:fs');
const { chromium } = require('playwright-core');

const [executablePath, bundle, answer, screenshot] = process.argv.slice(2);

// Runs in the page. The bars are on a canvas, so their labels can be read only as they are painted.
function noteLabels() {
  window.painted = [];
  const { fillText } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.fillText = function (text, ...position) {
    window.painted.push(text);
    fillText.call(this, text, ...position);
  };
}

async function main() {
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  try {
    const page = await browser.newPage({ viewport: { width: 1800, height: 900 } });
    const errors = [];
    page.on('pageerror', (error) => {
      errors.push(error.message);
      console.error(error);
    });
    // The panel needs an origin for its local storage. Every request ends here, and none reaches a network.
    await page.route('**/*', (route) =>
      route.request().isNavigationRequest()
        ? route.fulfill({ contentType: 'text/html', body: '<!doctype html><div id="panel" style="height:880px">' })
        : route.abort(),
    );
    await page.goto('http://localhost/');
    await page.evaluate(noteLabels);
    await page.addScriptTag({ path: bundle });
    await page.evaluate((graph) => window.show(graph), JSON.parse(fs.readFileSync(answer, 'utf8')).flamegraph);
    await page.waitForFunction(() => window.painted.length > 0);

    const rows = page.getByTestId('topTable').getByRole('row');
    await rows.nth(1).waitFor();
    const table = (await rows.allInnerTexts()).map((row) => row.trim().split(/\s*\n\s*/));
    await page.screenshot({ path: screenshot, fullPage: true });
    console.log(JSON.stringify({ errors, table, painted: await page.evaluate(() => window.painted) }));
  } finally {
    await browser.close();
  }
}

main();
