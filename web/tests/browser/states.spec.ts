/** A server that has tokens, and no data. */

import type { Page } from '@playwright/test';
import { expect, holdNext, open, parameter, test } from './support';

test.use({ baseURL: process.env.GUARDED_SERVER, provoked: /^Failed to load resource/ });

async function enter(page: Page, token: string) {
  await page.getByRole('textbox', { name: 'Token' }).fill(token);
  await page.keyboard.press('Enter');
}

test('it asks for a token, and then shows the command that starts an agent', async ({ page, baseURL }) => {
  await open(page, {});
  await enter(page, 'wrong');
  await expect(page.getByRole('alert')).toContainText('not one of this server');
  await enter(page, 'token-of-read');
  await expect(page.getByText(`profiler-agent run --server ${baseURL} --token-file`)).toBeVisible();
  expect(page.url()).toBe(`${baseURL}/?`);

  await page.getByRole('link', { name: 'Captures' }).click();
  await expect(page.getByRole('alert')).toContainText('admin role');
  await enter(page, 'token-of-admin');
  await page.getByRole('button', { name: 'Start' }).click();
  await expect(page.getByRole('alert')).toContainText('No agent is live');

  await page.getByRole('button', { name: 'Forget token' }).click();
  await expect(page.getByRole('heading', { name: 'This needs a token' })).toBeVisible();
});

test('it shows that it loads, a mistake, and a server that does not answer', async ({ page, context }) => {
  await open(page, { view: 'flame', query: '{task=' });
  await enter(page, 'token-of-read');
  await expect(page.getByRole('alert')).toContainText('Parameter query');

  await context.setOffline(true);
  await page.getByRole('combobox', { name: 'Selector' }).fill('');
  await page.getByRole('button', { name: 'Show' }).click();
  await expect(page.getByRole('alert')).toContainText('The server does not answer');
  await context.setOffline(false);

  const { held } = await holdNext(page, /v1\/flamegraph/);
  await page.getByRole('button', { name: 'Try again' }).click();
  await expect(page.getByRole('status')).toHaveText('Loading…');
  const release = await held;
  await release();
  await expect(page.getByRole('heading', { name: 'No samples' })).toBeVisible();
});

test('a view that updates itself keeps its data through an outage, and recovers', async ({
  page,
  context,
}) => {
  await open(page, { view: 'agents' });
  await enter(page, 'token-of-read');
  const data = page.getByRole('heading', { name: 'No agents' });
  await expect(data).toBeVisible();
  await context.setOffline(true);
  await expect(page.getByRole('alert')).toContainText('keeps asking');
  await expect(data).toBeVisible();
  await context.setOffline(false);
  await expect(page.getByRole('alert')).toHaveCount(0);
});

test('starting a capture keeps the form’s fields', async ({ page }) => {
  await open(page, { view: 'captures' });
  await enter(page, 'token-of-admin');
  await expect(page.getByRole('heading', { name: 'No captures yet' })).toBeVisible();
  await page.getByLabel('Duration').fill('7s');
  await page.getByRole('combobox', { name: 'Selector' }).fill('{job="a"}');
  await page.getByLabel('Duration').press('Enter');
  await expect(page.getByRole('alert')).toContainText('No agent is live');
  expect(parameter(page, 'query')).toBe('{job="a"}');
  await expect(page.getByLabel('Duration')).toHaveValue('7s');
});
