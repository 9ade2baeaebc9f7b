/** What the page says of agents when it cannot know more. The agents are scripted. */

import { execFileSync } from 'node:child_process';
import { beat, expect, open, test } from './support';

test.use({ baseURL: process.env.PLANTED_SERVER, provoked: /^Failed to load resource/ });

test('a refusal clears once its cause has passed, and a dead agent’s capture makes no progress', async ({
  page,
}) => {
  await open(page, { view: 'captures' });
  await page.getByLabel('Duration').fill('2s');
  await page.getByRole('button', { name: 'Start' }).click();
  await expect(page.getByRole('alert')).toContainText('No agent is live');
  const report = { node: 'dying' };
  await beat(page, 1, report);
  await expect(page.getByRole('alert')).toHaveCount(0);

  await page.getByRole('button', { name: 'Start' }).click();
  await expect.poll(() => beat(page, 1, report)).toHaveLength(1);
  const [{ id }] = await beat(page, 1, report);
  await beat(page, 1, report, [{ id, threads: 3 }]);
  const over = Date.now() + 2000;
  const capture = page.getByRole('row', { name: `Capture ${id} ` });
  // When the second list comes, the first is on the screen.
  for (let lists = 0; lists < 2; lists++)
    await page.waitForResponse((it) => /captures\?/.test(it.url()) && Date.now() > over);
  await expect(capture).toContainText('dying: 0 has arrived');
  await expect(capture.getByRole('progressbar')).toHaveAttribute('value', '0');
});

test('an outage of the database makes no agent lost that was live before it', async ({ page }) => {
  await beat(page, 2, { node: 'healthy' });
  await beat(page, 3, { node: 'gone' });
  // This is what ten minutes without the database leave in it.
  const sql = `UPDATE hearing SET last_ns = now_ns() - 600e9;
    UPDATE agents SET contact_ns = contact_ns - CASE node WHEN 'gone' THEN 700e9 ELSE 600e9 END`;
  execFileSync(process.env.PSQL, [process.env.PLANTED_DATABASE, '-c', sql]);
  await open(page, { view: 'agents' });
  const badge = (name: string) => page.getByRole('row', { name }).locator('.badge');
  await expect(badge('gone')).toHaveText('lost');
  await expect(badge('healthy')).toHaveText('live');
});
