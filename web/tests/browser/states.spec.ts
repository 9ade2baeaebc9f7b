/** A server that has tokens, and no data. */

import type { Page } from '@playwright/test';
import { expect, open, test } from './support';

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
  await page.getByRole('link', { name: 'Agents' }).click();
  await expect(page.getByRole('alert')).toContainText('The server does not answer');
  await context.setOffline(false);

  const held = new Promise<() => Promise<void>>((hold) =>
    page.route(/v1\/agents/, (route) => hold(() => route.continue()), { times: 1 }),
  );
  await page.getByRole('button', { name: 'Try again' }).click();
  await expect(page.getByRole('status')).toHaveText('Loading…');
  await (
    await held
  )();
  await expect(page.getByRole('heading', { name: 'No agents' })).toBeVisible();
});
