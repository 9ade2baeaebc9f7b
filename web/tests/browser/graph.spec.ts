/** The flame graph, on imported stacks whose figures can be worked out by hand. */

import { readFileSync } from 'node:fs';
import { box, expect, graph, holdNext, imported, open, parameter, status, test } from './support';

const STACKS = ['main;walk;walk;leaf 300', 'main;walk 100', 'main;parse;leaf 500', '[truncated];leaf 100'];

test('search, the table and the calls count a recursive stack once', async ({ page }) => {
  await open(page, await imported(page, 'recursive', STACKS));
  await expect(status(page, 'Total')).toHaveText('1 s, 0.10 cores');
  await expect(page.getByText('Truncated stacks: 10.0%')).toBeVisible();
  await page.getByRole('searchbox').fill('WALK');
  await expect(status(page, 'Matched')).toHaveText('Matched: 40.0%');
  await expect(page.getByRole('table').getByRole('cell')).toHaveText(['100 ms 10.0%', '400 ms 40.0%']);

  await page.getByRole('link', { name: 'walk' }).click();
  const rows = (name: string) => page.getByRole('table', { name }).locator('tbody tr');
  await expect(rows('Callers')).toHaveText(['main400 ms 100%']);
  await expect(rows('Callees')).toHaveText(['leaf300 ms 75.0%', '[self]100 ms 25.0%']);

  const [file] = await Promise.all([
    page.waitForEvent('download'),
    page.getByRole('button', { name: 'folded' }).click(),
  ]);
  expect(
    readFileSync(await file.path(), 'utf8')
      .trim()
      .split('\n')
      .sort(),
  ).toEqual(STACKS.map((it) => `${it}000000`).sort());
});

test('a search is trimmed, and one that would backtrack for hours is answered', async ({ page }) => {
  await open(page, await imported(page, 'searched', [...STACKS, `main;${'a'.repeat(60)}! 1000`]));
  for (const [search, answer] of [
    ['walk ', 'Matched: 20.0%'],
    ['/^(a+)+$/', 'Matched: 0%'],
    [' /^(a+)+!$/ ', 'Matched: 50.0%'],
    ['/(/', 'The search is no valid regular expression'],
  ]) {
    await page.getByRole('searchbox').fill(search);
    await expect(status(page, 'Matched')).toHaveText(answer);
  }
});

test('hiding frames keeps the truncated share, and an inverted graph is saved the right way up', async ({
  page,
}) => {
  await open(page, { ...(await imported(page, 'turned', STACKS)), hide: 'run', inverted: 'true' });
  await expect(page.getByText('Truncated stacks: 10.0%')).toBeVisible();
  const [file] = await Promise.all([
    page.waitForEvent('download'),
    page.getByRole('button', { name: 'folded' }).click(),
  ]);
  expect(readFileSync(await file.path(), 'utf8')).toContain('main;parse;leaf 500');
});

test('zoom works by mouse and by keyboard, and is in the address', async ({ page }) => {
  await open(page, await imported(page, 'zoomed', STACKS));
  const share = async (name: string) => {
    const [part, all] = await Promise.all(
      [name, 'total'].map((it) => box(page, it).locator('rect').getAttribute('width')),
    );
    return Number(part) / Number(all);
  };
  await expect.poll(() => share('parse')).toBeCloseTo(0.5);
  await box(page, 'parse').click();
  await page.reload();
  await expect.poll(() => share('parse')).toBeCloseTo(1);
  await expect(box(page, 'walk')).toHaveCount(0);
  await expect(page.getByRole('list', { name: 'Colours' })).toContainText('native');

  for (const key of ['Escape', 'ArrowDown', 'ArrowDown', 'ArrowRight']) await graph(page).press(key);
  await expect(status(page, 'Frame')).toHaveText('walk 400 ms, 40.0% of the graph; self 100 ms');
  await graph(page).press('Enter');
  await expect(box(page, 'parse')).toHaveCount(0);
  await graph(page).press('f');
  await expect(page.getByRole('heading', { name: 'walk' })).toBeVisible();
});

test('a drag across the timeline picks a range, and two ranges compare by rate or by share', async ({
  page,
}) => {
  const early = await imported(page, 'ranges', ['main;kept 1000', 'main;gone 1000'], [200, 180]);
  const late = await imported(page, 'ranges', ['main;kept 1000'], [110, 100]);
  await open(page, { ...early, until: late.until });
  await expect(status(page, 'Total')).toHaveText('3 s, 0.030 cores');
  const plot = page.getByRole('img', { name: 'Timeline' }).locator('.u-over');
  const { width } = (await plot.boundingBox()) ?? { width: 0 };
  await plot.hover({ position: { x: 0.5 * width, y: 20 } });
  await page.mouse.down();
  await plot.hover({ position: { x: 0.98 * width, y: 20 } });
  await page.mouse.up();
  await expect(status(page, 'Total')).toHaveText('1 s, 0.10 cores');
  expect(parameter(page, 'from')).toMatch(/0Z$/);

  await open(page, { ...late, view: 'compare', base_from: early.from, base_until: early.until });
  const cells = (name: string) => page.getByRole('row', { name }).getByRole('cell');
  await expect(cells('kept')).toHaveText(['50 ms/s', '100 ms/s', '+50 ms/s']);
  await expect(box(page, 'gone')).toHaveClass(/grade-less-3/);
  await expect(box(page, 'main')).toHaveClass(/grade-more-0/);
  await page.getByRole('link', { name: 'Share of own total' }).click();
  await expect(cells('gone')).toHaveText(['50.0%', '0%', '−50.0%']);
});

test('one click compares two pods, or a range with the hour before', async ({ page }) => {
  await imported(page, 'pods', ['main 500'], [3660, 3650], 'b');
  await imported(page, 'pods', ['main 1000'], [60, 50], 'a');
  await open(page, {
    ...(await imported(page, 'pods', ['main 3000'], [60, 50], 'b')),
    view: 'compare',
    group_by: 'pod',
  });
  await page.getByRole('button', { name: 'pods' }).click();
  await expect(page.getByText('Per second: +200.0% in B')).toBeVisible();
  expect(parameter(page, 'group_by')).toBeNull();
  await page.getByRole('button', { name: 'An hour before' }).click();
  await expect(page.getByText('Per second: +500.0% in B')).toBeVisible();
});

test('a choice of sides that is answered late leaves another view alone', async ({ page }) => {
  await imported(page, 'late', ['main 1000'], undefined, 'a');
  await open(page, { ...(await imported(page, 'late', ['main 1000'], undefined, 'b')), view: 'compare' });
  const { held } = await holdNext(page, /pod\/values/);
  await page.getByRole('button', { name: 'pods' }).click();
  const release = await held;
  await page.getByRole('link', { name: 'Flame graph' }).click();
  await Promise.all([
    page.waitForEvent('requestfinished', (it) => it.url().includes('pod/values')),
    release(),
  ]);
  await page.getByRole('link', { name: 'Full' }).click();
  await expect(status(page, 'Total')).toContainText('2 s');
  expect(parameter(page, 'base_query')).toBeNull();
});

test('a graph of 16,000 nodes and 1,000 levels draws few boxes, and reaches its deepest', async ({
  page,
}) => {
  const tower = (column: number) =>
    Array.from({ length: 1000 }, (_, level) => `f${column}_${level}`).join(';');
  await open(
    page,
    await imported(
      page,
      'towers',
      Array.from({ length: 16 }, (_, column) => `${tower(column)} 10`),
    ),
  );
  await expect(box(page, 'f0_0')).toBeInViewport();
  await graph(page).press('End');
  await expect(box(page, 'f15_999')).toBeInViewport();
  expect(await graph(page).locator('g').count()).toBeLessThan(2000);
  await page.getByRole('searchbox').fill('f3_500');
  await expect(box(page, 'f3_500')).toBeInViewport();
});

test('a pruned graph says so, and gives bounds until all of it is loaded', async ({ page }) => {
  const specks = Array.from({ length: 20_000 }, (_, index) => `main;speck${index};copy 1`);
  await open(page, { ...(await imported(page, 'specks', ['main;copy 20000', ...specks])), search: 'copy' });
  await expect(status(page, 'Matched')).toHaveText(/^Matched: \d\d\.\d% to 100%$/);
  await expect(page.getByRole('table').getByRole('cell')).toHaveText(['40 s 100%', '40 s 100%']);
  await page.getByRole('link', { name: 'Load all frames' }).click();
  await expect(status(page, 'Matched')).toHaveText('Matched: 100%');
  await expect(page.getByRole('note', { name: 'Pruning' })).toHaveCount(0);
});

test('the page follows the light or dark setting', async ({ page }) => {
  await open(page, { view: 'compare' });
  await expect(page.locator('body')).toHaveCSS('background-color', 'rgb(255, 255, 255)');
  await page.emulateMedia({ colorScheme: 'dark' });
  await expect(page.locator('body')).toHaveCSS('background-color', 'rgb(20, 23, 28)');
});
