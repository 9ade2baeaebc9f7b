/** A server that has tokens and TLS, and no data. */

import type { Page } from '@playwright/test';
import { drop, expect, holdNext, open, parameter, test } from './support';

test.use({
  baseURL: process.env.GUARDED_SERVER,
  ignoreHTTPSErrors: true,
  provoked: /^Failed to load resource/,
});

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
  await expect(page.getByText('Enter one of this server’s admin tokens')).toBeVisible();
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

  await page.getByRole('button', { name: 'Try again' }).click();
  await expect(page.getByRole('alert')).toContainText('The server does not answer');
  const { held } = await holdNext(page, /v1\/flamegraph/);
  await context.setOffline(false);
  await page.getByRole('link', { name: 'Full' }).click();
  await expect(page.getByText('Loading…')).toBeVisible();
  const release = await held;
  await release();
  await expect(page.getByRole('heading', { name: 'No samples' })).toBeVisible();
});

test('a view that updates itself keeps its data through an outage, and recovers', async ({
  page,
  context,
}) => {
  await page.clock.install();
  await open(page, { view: 'agents' });
  await enter(page, 'token-of-read');
  const data = page.getByRole('heading', { name: 'No agents' });
  await expect(data).toBeVisible();
  await context.setOffline(true);
  await page.clock.fastForward(5000);
  await expect(page.getByRole('alert')).toContainText('keeps asking');
  await expect(data).toBeVisible();
  await context.setOffline(false);
  await page.clock.fastForward(5000);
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

test('Forget token empties the screen at once, also while the server is away', async ({ page, context }) => {
  for (const [view, text] of [
    ['agents', 'No agents'],
    ['captures', 'No captures yet'],
  ]) {
    await open(page, { view });
    await enter(page, 'token-of-admin');
    const data = page.getByRole('heading', { name: text });
    await expect(data).toBeVisible();
    await context.setOffline(true);
    await page.getByRole('button', { name: 'Forget token' }).click();
    await expect(data).toHaveCount(0);
    await context.setOffline(false);
  }
});

test('a button’s action runs once its token is entered, and a wrong one costs nothing', async ({ page }) => {
  await open(page, { view: 'agents' });
  await enter(page, 'token-of-read');
  await expect(page.getByRole('heading', { name: 'No agents' })).toBeVisible();
  await drop(page.getByRole('main'), 'a.folded', 'main 1');
  await page.getByLabel('Service').fill('typed-by-hand');
  await page.getByRole('button', { name: 'Upload' }).click();
  await enter(page, 'token-of-ingets');
  await expect(page.getByRole('alert')).toContainText('not one of this server');
  await expect(page.getByLabel('Service')).toHaveValue('typed-by-hand');
  await enter(page, 'token-of-ingest');
  await expect(page.getByRole('list', { name: 'Stored' })).toContainText('On-CPU 10 ms');
  await expect(page.getByRole('alert')).toHaveCount(0);

  await page.getByRole('link', { name: 'Captures' }).click();
  await enter(page, 'mistyped');
  await expect(page.getByRole('alert')).toContainText('not one of this server');
  await page.getByRole('link', { name: 'Overview' }).click();
  await expect(page.getByRole('link', { name: 'typed-by-hand' }).first()).toBeVisible();
});

test('a button’s failure clears when the server is back', async ({ page, context }) => {
  await open(page, { view: 'upload' });
  await drop(page.getByRole('main'), 'a.folded', 'main 1');
  await context.setOffline(true);
  await page.getByRole('button', { name: 'Upload' }).click();
  await expect(page.getByRole('alert')).toContainText('The server does not answer');
  await context.setOffline(false);
  await expect(page.getByRole('alert')).toHaveCount(0);
});

test('a server that is frozen gets a notice, until it goes on', async ({ page }) => {
  await open(page, { view: 'agents' });
  await enter(page, 'token-of-read');
  await expect(page.getByRole('heading', { name: 'No agents' })).toBeVisible();
  const [pid, notice] = [Number(process.env.GUARDED_PID), page.getByRole('status', { name: 'Server' })];
  process.kill(pid, 'SIGSTOP');
  try {
    await page.getByRole('link', { name: 'Jobs' }).click();
    await expect(notice).toContainText('The server has not answered since');
  } finally {
    process.kill(pid, 'SIGCONT');
  }
  await expect(notice).toHaveCount(0);
  await expect(page.getByRole('heading', { name: 'No jobs' })).toBeVisible();
});
