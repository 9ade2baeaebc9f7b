/** Lines, holders, memory and stages, on planted data whose figures are known. */

import { box, cells, drop, expect, open, parameter, PLANTED, row, status, test } from './support';

test.use({ baseURL: process.env.PLANTED_SERVER, timezoneId: 'UTC' });

const clock = (seconds: number) =>
  new Date(Number(PLANTED.from) + seconds * 1000).toISOString().slice(11, 19);
const CHECKOUT = { ...PLANTED, view: 'flame', query: '{service_name="checkout"}' };

test('a wait leads to its holder’s line, and has its peer, count and latencies', async ({ page }) => {
  await open(page, PLANTED);
  await row(page, 'Services', 'checkout').getByRole('link', { name: 'Waits' }).click();
  const only = (name: string) => page.getByRole('table', { name }).locator('tbody tr');
  await expect(cells(only('Peers'))).toHaveText([
    'shop/postgres:5432',
    '2 min',
    '1.00',
    '120',
    '1 s',
    '1 s',
    '1 s',
    'Waiter',
  ]);
  await expect(cells(only('Locks'))).toHaveText([
    'price-refresher shop.Prices',
    '1.2 min',
    '0.60',
    '2.41k',
    '20 ms',
    '20 ms',
    '2 s',
    'WaiterHolder',
  ]);
  await page.getByRole('link', { name: 'Holder' }).click();
  await expect(status(page, 'Total')).toHaveText('1.2 min, 0.60 threads waiting');
  await page.getByRole('link', { name: 'Prices.reload' }).click();
  await expect(page.getByRole('table', { name: 'Lines of Prices.java' }).getByRole('rowheader')).toHaveText(
    '44',
  );
});

test('a function’s lines have their times and links, and a dropped source is never sent', async ({
  page,
}) => {
  await open(page, PLANTED);
  await page.getByRole('link', { name: 'checkout', exact: true }).click();
  await page.getByRole('link', { name: 'Cart.total' }).click();
  const lines = page.getByRole('table', { name: 'Lines of Cart.java' });
  await expect(cells(lines)).toHaveText(['36 s 75.0%', '36 s 75.0%', '0 0%', '12 s 25.0%']);
  await expect(lines.getByRole('link', { name: '9' })).toHaveAttribute(
    'href',
    'https://code.example/checkout/blob/v7/shop/Cart.java#L9',
  );

  const sent: string[] = [];
  page.on('request', (it) => it.method() !== 'GET' && sent.push(it.url()));
  const source = Array.from({ length: 9 }, (_, index) => `<b>line ${index + 1}</b>`).join('\r\n');
  await drop(lines, 'Cart.java', `\ufeff${source}`);
  await expect(lines.locator('code')).toHaveText([1, 2, 3, 4, 5, 7, 8, 9].map((it) => `<b>line ${it}</b>`));
  await drop(lines, 'Cart.java', 'class Cart {}');
  await expect(lines).toContainText('so it is another version');
  expect([sent, parameter(page, 'view')]).toEqual([[], 'flame']);
});

test('a deadlock and a kill for lack of memory are on the overview', async ({ page }) => {
  await open(page, PLANTED);
  const deadlock = page.getByRole('note', { name: 'Deadlock' });
  await expect(deadlock).toContainText('Deadlock in java in ledger-0');
  await expect(deadlock).toContainText(
    'debit waits for shop.Account at shop.Ledger.debit:17, which credit holds.',
  );
  await expect(deadlock).toContainText(
    'credit waits for shop.Account at shop.Ledger.credit:23, which debit holds.',
  );
  await deadlock.getByRole('link').click();
  await expect(status(page, 'Total')).toHaveText('4 min, 2.00 threads');

  await page.goBack();
  const kill = page.getByRole('note', { name: 'Kill' });
  await expect(kill).toContainText(
    new RegExp(`java in resizer-0 \\(PID 4242\\) was killed at .* ${clock(57)} UTC`),
  );
  await kill.getByRole('link').click();
  await expect(status(page, 'Total')).toContainText('3 GiB');
  await expect(box(page, 'shop.Images.decode')).toBeVisible();
});

test('allocation and faults stand beside time, and lead to their stacks', async ({ page }) => {
  await open(page, PLANTED);
  const checkout = row(page, 'Services', 'checkout');
  await expect(cells(checkout)).toContainText(['0.40', '48 s', '10 MiB/s', '1 MiB/s']);
  await checkout.getByRole('link', { name: '10 MiB/s' }).click();
  await expect(status(page, 'Total')).toHaveText('1.17 GiB, 10 MiB a second');
  await expect(box(page, 'shop.Receipt.render')).toBeVisible();
  await page.getByRole('link', { name: 'Faults' }).click();
  await expect(status(page, 'Total')).toHaveText('120 MiB, 1 MiB a second');
});

test('a job that ended early has its own time and its end, and its stages have their skew', async ({
  page,
}) => {
  await open(page, PLANTED);
  const ended = new RegExp(`ended .* ${clock(60)} UTC`);
  for (const it of [row(page, 'Jobs', 'Nightly report'), row(page, 'Services', 'executor')]) {
    await expect(it).toContainText(ended);
    await expect(cells(it).first()).toHaveText('2.00');
  }
  await expect(row(page, 'Services', 'checkout')).not.toContainText('ended');

  await page.getByRole('link', { name: 'Nightly report' }).click();
  const job = page.getByRole('region', { name: 'Nightly report' });
  await expect(job).toContainText('2.00 cores on average');
  await expect(job).toContainText(ended);
  // 60 s over the mean of that and 30 tasks of 2 s.
  const stage = row(page, 'Stages', 'stage 4');
  await expect(cells(stage)).toContainText(['2 min', '30', '2 s', '1 min', '15.50×']);
  await expect(stage).toContainText('SortMergeJoin');
  await expect(page.getByRole('note', { name: 'Bottleneck' })).toContainText('stage 4');
  await stage.getByRole('link', { name: 'Partition 5' }).click();
  await expect(status(page, 'Total')).toContainText('1 min');
});

test('the graph is inverted, focused and rid of frames, and the totals follow', async ({ page }) => {
  await open(page, CHECKOUT);
  const level = async (name: string) => (await box(page, name).first().boundingBox()).y;
  await expect
    .poll(async () => (await level('shop.Tax.of')) > (await level('shop.Checkout.handle')))
    .toBe(true);
  await page.getByLabel('Inverted').check();
  await expect(box(page, 'shop.Checkout.handle')).toHaveCount(2);
  expect(await level('shop.Tax.of')).toBeLessThan(await level('shop.Checkout.handle'));
  await expect(status(page, 'Total')).toHaveText('48 s, 0.40 cores');
  await page.getByLabel('Inverted').uncheck();

  const set = async (name: string, text: string) => {
    await page.getByRole('textbox', { name }).fill(text);
    await page.keyboard.press('Enter');
  };
  await set('Focus on', 'tax.of ');
  await expect(status(page, 'Total')).toHaveText('12 s, 0.10 cores');
  await set('Hide', '/Tax|Thread/');
  await expect(cells(page.getByRole('row', { name: 'Cart.total' }))).toHaveText(['12 s 100%', '12 s 100%']);
  await expect(box(page, 'java.lang.Thread.run')).toHaveCount(0);
});

test('Group by offers every label of the data', async ({ page }) => {
  await open(page, { ...CHECKOUT, type: 'off_cpu' });
  const choices = page.getByLabel('Group by');
  await expect(choices.getByRole('option')).toContainText(['held_by', 'lock', 'namespace', 'peer', 'wait']);
  await choices.selectOption('peer');
  await expect(box(page, 'peer=shop/postgres:5432')).toBeVisible();
});

test('a bare word finds services, jobs and pods', async ({ page }) => {
  await open(page, PLANTED);
  const selector = page.getByRole('combobox', { name: 'Selector' });
  await selector.fill('Check');
  await expect(page.getByRole('option', { name: /checkout/ })).toHaveText([
    '{service_name="checkout"}',
    '{pod="checkout-0"}',
  ]);
  await selector.press('Enter');
  await expect(page.getByRole('list', { name: 'Matches' }).getByRole('listitem')).toHaveText([
    'checkout Service',
    'checkout-0 Pod',
  ]);

  await selector.fill('nightly rep');
  await selector.press('Enter');
  await expect(selector).toHaveValue('{job="Nightly report"}');
  await selector.fill('nothing like it');
  await selector.press('Enter');
  await expect(page.getByRole('heading', { name: 'No service, job or pod' })).toBeVisible();
});
