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
