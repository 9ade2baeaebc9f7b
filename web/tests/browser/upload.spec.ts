/** Profiles that are dropped on the page. */

import type { Page } from '@playwright/test';
import { box, drop, expect, open, row, status, test } from './support';

/** A protobuf field: a number, or bytes. */
function field(number: number, value: number | number[]): number[] {
  const varint = (n: number): number[] => (n < 128 ? [n] : [(n % 128) + 128, ...varint(Math.floor(n / 128))]);
  return Array.isArray(value)
    ? [number * 8 + 2, ...varint(value.length), ...value]
    : [number * 8, ...varint(value)];
}

/** Go writes one without a duration. 64 MiB were allocated, and 3 MiB are in use. */
function heapProfile(seconds = 0) {
  const strings = ['', 'alloc_space', 'inuse_space', 'bytes', 'space', 'main.fill'];
  const type = (name: string) => [...field(1, strings.indexOf(name)), ...field(2, strings.indexOf('bytes'))];
  return Buffer.from(
    [
      field(1, type('alloc_space')),
      field(1, type('inuse_space')),
      field(2, [...field(1, 1), ...field(2, 64 << 20), ...field(2, 3 << 20)]),
      field(4, [...field(1, 1), ...field(4, field(1, 1))]),
      field(5, [...field(1, 1), ...field(2, strings.indexOf('main.fill'))]),
      ...strings.map((it) => field(6, [...Buffer.from(it)])),
      field(10, seconds * 1e9),
      field(11, type('space')),
    ].flat(),
  );
}

async function send(page: Page, name: string, content: string | Buffer) {
  await open(page, { view: 'agents' });
  await drop(page.getByRole('main'), name, content);
  await page.getByRole('button', { name: 'Upload' }).click();
}

test('a profile without a duration has a total and no rate, on every view', async ({ page }) => {
  await send(page, 'timeless.folded', 'main;work 300\nmain 100\n');
  await page.getByRole('list', { name: 'Stored' }).getByRole('link', { name: 'On-CPU' }).click();
  await expect(status(page, 'Total')).toHaveText('4 s');
  await expect(page.getByText('so there is no rate')).toBeVisible();
  await expect(page.getByRole('img', { name: 'Timeline' })).toHaveCount(0);

  await open(page, { query: '{service_name="timeless"}' });
  await expect(row(page, 'Services', 'timeless').getByRole('cell')).toContainText(['–', '4 s']);
  await open(page, {
    view: 'compare',
    query: '{service_name="timeless"}',
    base_query: '{service_name=~"timeless"}',
  });
  await expect(status(page, 'Total of B')).toContainText('4 s');
  await expect(status(page, 'Total of B')).not.toContainText('/s');
});

test('a heap profile is in the overview, has its types’ names, and opens on its data', async ({ page }) => {
  await send(page, 'cache.pb', heapProfile());
  await expect(page.getByRole('list', { name: 'Stored' }).getByRole('listitem')).toHaveText([
    'Allocated bytes 64 MiB',
    'Heap in use 3 MiB',
  ]);
  await page.getByRole('link', { name: 'Overview' }).click();
  await row(page, 'Uploaded profiles', 'cache').getByRole('link', { name: 'cache' }).click();
  await expect(status(page, 'Total')).toContainText('3 MiB');
  await expect(box(page, 'main.fill')).toBeVisible();
  await page.getByLabel('Uploaded').selectOption('Allocated bytes');
  await expect(status(page, 'Total')).toHaveText('64 MiB');

  await page.getByRole('link', { name: 'On-CPU' }).click();
  await page.getByRole('link', { name: 'Show Heap in use' }).click();
  await expect(status(page, 'Total')).toContainText('3 MiB');
});

test('an upload’s link shows that upload alone, beside another of the same service and time', async ({
  page,
}) => {
  await open(page, { view: 'upload' });
  const files = ['twice.a', 'twice.b'].map((name) => ({ name, mimeType: '', buffer: heapProfile(600) }));
  await page.getByLabel('Profiles').setInputFiles(files);
  await page.getByLabel('Service').last().fill('twice{env=test}');
  for (const { name } of files) {
    await page.getByRole('region', { name }).getByRole('button', { name: 'Upload' }).click();
    await expect(page.getByRole('region', { name })).toContainText('Allocated bytes 64 MiB');
  }
  await page.getByRole('link', { name: 'Allocated bytes' }).first().click();
  await expect(status(page, 'Total')).toContainText('64 MiB');
});

test.describe(() => {
  test.use({ provoked: /^Failed to load resource/ });

  test('a file that is no profile is refused with the cause', async ({ page }) => {
    await send(page, 'perf.data', 'PERFILE2h\0\0\0\0\0\0\0');
    await expect(page.getByRole('alert')).toContainText('perf script');
  });
});
