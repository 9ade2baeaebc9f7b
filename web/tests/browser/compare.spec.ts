/** What is compared is what the form shows. */

import type { Page } from '@playwright/test';
import { expect, imported, open, parameter, status, test } from './support';

const side = (page: Page, name: string) => page.getByRole('group', { name: `Side ${name}` });

for (const pressed of ['A', 'B']) {
  test(`both rows count when ${pressed}’s button is pressed`, async ({ page }) => {
    const sides = {
      A: await imported(page, `old${pressed}`, ['main 2500'], [700, 690]),
      B: await imported(page, `new${pressed}`, ['main 3600'], [650, 640]),
    };
    await open(page, { view: 'compare' });
    for (const [name, { query, from, until }] of Object.entries(sides)) {
      await side(page, name).getByRole('combobox', { name: 'Selector' }).fill(query);
      await side(page, name).getByLabel('From').fill(from);
      await side(page, name).getByLabel('Until').fill(until);
    }
    await side(page, pressed).getByRole('button', { name: 'Show' }).click();
    for (let loads = 0; loads < 2; loads++) {
      await expect(page.getByText('Per second: +44.0% in B')).toBeVisible();
      for (const [name, { query }] of Object.entries(sides))
        await expect(side(page, name).getByRole('combobox', { name: 'Selector' })).toHaveValue(query);
      await page.reload();
    }
  });
}

test('two pods are taken from the selection, also before it is applied', async ({ page }) => {
  const pods = { 'api-0': 100, 'api-1': 900, 'web-0': 1000, 'web-1': 1500 };
  let place;
  for (const [pod, time] of Object.entries(pods))
    place = await imported(page, 'tiers', [`main ${time}`], [800, 790], pod);
  await open(page, { ...place, view: 'compare' });
  await side(page, 'B').getByRole('combobox', { name: 'Selector' }).fill('{pod=~"web-.*"}');
  await page.keyboard.press('Escape');
  await page.getByRole('button', { name: 'pods' }).click();
  await expect(page.getByText('Per second: +50.0% in B')).toBeVisible();
  await expect(status(page, 'Total of A')).toContainText('1 s');
  await expect(side(page, 'A').getByLabel('pod').getByRole('option')).toHaveText(['web-0', 'web-1']);
  expect(parameter(page, 'base_query')).toContain('pod="web-0"');
});

test('a small upload without a duration changes no rate, and a large one leaves only shares', async ({
  page,
}) => {
  const base = await imported(page, 'mixed', ['main 20000'], [1000, 980]);
  const place = await imported(page, 'mixed', ['main 11000'], [950, 940]);
  const compare = async (data: string) => {
    const params = { name: 'mixed', from: String(Number(place.from) + 1000) };
    await expect(await page.request.post('/ingest', { params, data })).toBeOK();
    await open(page, { ...place, view: 'compare', base_from: base.from, base_until: base.until });
  };
  await compare('main 1');
  await expect(page.getByText('Per second: +10.1% in B')).toBeVisible();
  await compare('main 100');
  await expect(page.getByRole('note', { name: 'Range' })).toContainText('only their shares can be compared');
  await expect(page.getByRole('row', { name: 'main' }).getByRole('cell')).toHaveText(['100%', '100%', '0%']);
  await expect(page.getByText('In total')).toHaveCount(0);
});

test('code that only one side runs can be focused on', async ({ page }) => {
  const base = await imported(page, 'grown', ['main 1000'], [1100, 1090]);
  const place = await imported(page, 'grown', ['main 1000', 'main;copy 500'], [1050, 1040]);
  await open(page, {
    ...place,
    view: 'compare',
    base_from: base.from,
    base_until: base.until,
    focus: 'copy',
  });
  await expect(page.getByText('Per second: only in B')).toBeVisible();
  await expect(page.getByText('Only stacks with “copy”')).toBeVisible();
});

test('what was typed outlasts a change of the zone, and a word that matches nothing', async ({ page }) => {
  await open(page, { view: 'compare' });
  const [a, b] = ['A', 'B'].map((it) => side(page, it).getByRole('combobox', { name: 'Selector' }));
  await b.fill('{pod="b"}');
  await a.fill('shpo');
  await page.getByRole('button', { name: 'UTC', exact: true }).click();
  await a.press('Enter');
  await expect(page.getByRole('heading', { name: 'No service, job or pod with “shpo”' })).toBeVisible();
  await a.fill('{pod="a"}');
  await a.press('Enter');
  await expect
    .poll(() => ['base_query', 'query'].map((it) => parameter(page, it)))
    .toEqual(['{pod="a"}', '{pod="b"}']);
});
