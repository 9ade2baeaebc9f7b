/** Times are shown and typed in the browser's zone, or in UTC. */

import type { Page } from '@playwright/test';
import { expect, open, parameter, PLANTED, status, test } from './support';

const timezoneId = 'Asia/Kolkata';
test.use({ baseURL: process.env.PLANTED_SERVER, timezoneId });

const at = (seconds: number) => new Date(Number(PLANTED.from) + seconds * 1000);
/** Sweden writes `2026-01-31 03:12:00`. */
const local = (seconds: number, timeZone = timezoneId) => at(seconds).toLocaleString('sv', { timeZone });
const CHECKOUT = { view: 'flame', query: '{service_name="checkout"}' };

async function show(page: Page, from: string, until: string) {
  await page.getByLabel('From').fill(from);
  await page.getByLabel('Until').fill(until);
  await page.keyboard.press('Enter');
}

test('local time has its zone, the switch to UTC lasts, and the address stays as it is', async ({ page }) => {
  await open(page, { ...CHECKOUT, ...PLANTED });
  const address = page.url();
  await expect(page.locator('.coverage')).toHaveText(
    new RegExp(`^${local(0)} to .*${local(120).slice(11)} UTC\\+5:30 `),
  );
  await page.getByRole('button', { name: 'UTC', exact: true }).click();
  await expect(page.getByLabel('From')).toHaveValue(`${local(0, 'UTC')} UTC`);
  await page.reload();
  await expect(page.locator('.coverage')).toContainText(`${local(120, 'UTC').slice(11)} UTC (2 min)`);
  expect(page.url()).toBe(address);
});

test('a time is taken as people type it, and as the page prints it', async ({ page }) => {
  const forms = [
    (it: string) => it.slice(11, 16),
    (it: string) => it.slice(11, 16).replace(':', ''),
    (it: string) => it.slice(0, 16),
    (it: string) => ` ${it} UTC+5:30`,
  ];
  for (const form of forms) {
    await open(page, CHECKOUT);
    await show(page, form(local(0)), form(local(60)));
    await expect(status(page, 'Total')).toHaveText('24 s, 0.40 cores');
    expect(new Date(parameter(page, 'from'))).toEqual(at(0));
    expect(parameter(page, 'from')).toMatch(/Z$/);
  }
  const printed = await page.locator('.coverage').innerText();
  await open(page, CHECKOUT);
  await show(page, printed, '');
  await expect(status(page, 'Total')).toHaveText('24 s, 0.40 cores');

  await show(page, local(0).slice(0, 10).replaceAll('-', ''), '');
  await expect(page.getByLabel('From')).toHaveValue(`${local(0).slice(0, 10)} 00:00:00 UTC+5:30`);
});

test('a time that cannot be read says how to write one, and changes nothing', async ({ page }) => {
  await open(page, { ...CHECKOUT, ...PLANTED });
  await show(page, '25:00', '');
  await expect(page.getByRole('alert')).toContainText('write it like 03:12');
  expect(parameter(page, 'from')).toBe(PLANTED.from);
  await page.getByLabel('From').fill('now-1h');
  await expect(page.getByRole('alert')).toHaveCount(0);
});
