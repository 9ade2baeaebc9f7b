/** The overview's ranking, on imported stacks. */

import { expect, imported, open, test } from './support';

test('the largest rows are ranked against the whole, and the keyboard stays on its choice', async ({
  page,
}) => {
  for (let pod = 1; pod < 60; pod++) await imported(page, 'many', [`main ${pod}`], undefined, `p${pod}`);
  const place = await imported(page, 'many', ['main 230'], undefined, 'largest');
  await open(page, { ...place, view: '' });

  const rank = page.getByLabel('Rank');
  await rank.focus();
  await page.keyboard.press('ArrowDown');
  const rows = page.getByRole('table', { name: 'Pods' }).locator('tbody tr');
  await expect(rows).toHaveCount(50);
  // 1 + 2 + … + 59 + 230 = 2,000.
  await expect(rows.first()).toContainText(/^largest.*230 ms11\.5%/);
  await expect(rows.last()).toContainText(/^p11/);
  await expect(page.getByText('10 more rows')).toBeVisible();
  await expect(rank).toBeFocused();
});
