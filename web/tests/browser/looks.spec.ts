/** Every view, in the light, in the dark and on a phone. The pictures go to `target/browser/results`. */

import type { Page } from '@playwright/test';
import { expect, HOT, HOT_METHOD, open, PLANTED, settledRange, test } from './support';

const checkout = { ...PLANTED, query: '{service_name="checkout"}' };

/** Each with a text that it shows last. */
const VIEWS = {
  PLANTED_SERVER: () => ({
    overview: [PLANTED, 'Deadlock'],
    stages: [{ ...PLANTED, view: 'jobs' }, 'The bottleneck is'],
    waits: [{ ...checkout, view: 'waits' }, 'postgres:5432'],
    holder: [{ ...checkout, view: 'flame', type: 'blocker', function: 'shop.Prices.reload' }, 'Lines of'],
    allocation: [{ ...checkout, view: 'flame', type: 'alloc' }, 'Top functions'],
    matches: [{ ...PLANTED, query: 'check' }, 'checkout-0'],
    upload: [{ view: 'upload' }, 'Drop a profile'],
  }),
  FLINK_SERVER: (range: object) => ({
    job: [{ ...range, view: 'jobs' }, 'The bottleneck is'],
    flame: [{ ...range, view: 'flame', query: `{operator="${HOT}"}` }, 'Top functions'],
    lines: [{ ...range, view: 'flame', query: `{operator="${HOT}"}`, function: HOT_METHOD }, 'Lines of'],
    compare: [
      {
        ...range,
        view: 'compare',
        by: 'subtask',
        query: `{operator="${HOT}", subtask="1"}`,
        base_query: `{operator="${HOT}", subtask="0"}`,
      },
      'Largest changes',
    ],
    captures: [{ view: 'captures' }, 'Start a capture'],
    agents: [{ view: 'agents' }, 'flink-node'],
  }),
};

/** What lies outside the window, and each heading that has under five letters to a line. */
function flaws(page: Page) {
  return page.evaluate(() =>
    [...document.querySelectorAll('h1, h2, th, td, a, button, input, select, p')]
      .filter((it) => {
        const { left, right, width, height } = it.getBoundingClientRect();
        // The job's graph scrolls, and a table's titles move into its cells.
        if (width === 0 || it.closest('.job-graph, .cards thead')) return false;
        const isSqueezed = it.matches('h2, th') && it.textContent.length > 5 && width < 40 && height > width;
        return left < 0 || right > innerWidth || isSqueezed;
      })
      .map((it) => `${it.tagName} ${it.textContent}`),
  );
}

for (const [server, views] of Object.entries(VIEWS)) {
  test.describe(server, () => {
    test.use({ baseURL: process.env[server] });

    test('no view has a column off the screen, or a squeezed heading', async ({ page }) => {
      const range = server === 'FLINK_SERVER' ? await settledRange(page, 10) : {};
      for (const [name, [place, text]] of Object.entries(views(range))) {
        for (const [look, width, colorScheme] of [
          ['narrow', 390, 'light'],
          ['light', 1366, 'light'],
          ['dark', 1366, 'dark'],
        ] as const) {
          await page.setViewportSize({ width, height: 768 });
          await page.emulateMedia({ colorScheme });
          if (look !== 'dark') await open(page, place);
          await expect(page.getByText(text).first()).toBeAttached();
          await expect(page.getByText('Loading…')).toHaveCount(0);
          await expect.poll(() => flaws(page), `${name}, ${look}`).toEqual([]);
          await page.screenshot({ path: `${process.env.RESULTS}/${name}-${look}.png`, fullPage: true });
        }
      }
    });
  });
}
