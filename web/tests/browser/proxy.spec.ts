/** The page under a path of a reverse proxy, which has nothing else. */

import { once } from 'node:events';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { box, drop, expect, open, PLANTED, status, test as base } from './support';

const PREFIX = '/tools/profiler';

const test = base.extend({
  // eslint-disable-next-line no-empty-pattern
  baseURL: async ({}, use) => {
    const proxy = createServer((asked, answer) => {
      const { url, method, headers } = asked;
      if (!url.startsWith(`${PREFIX}/`)) return answer.writeHead(404).end();
      const onward = request(process.env.PLANTED_SERVER + url.slice(PREFIX.length), { method, headers });
      onward.on('response', (it) => it.pipe(answer.writeHead(it.statusCode, it.headers)));
      asked.pipe(onward);
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    await use(`http://127.0.0.1:${(proxy.address() as AddressInfo).port}${PREFIX}/`);
    proxy.close().closeAllConnections();
  },
});

test('views, links, downloads and uploads stay under the prefix', async ({ page, baseURL }) => {
  await open(page, PLANTED);
  await page.getByRole('link', { name: 'checkout', exact: true }).click();
  await page.reload();
  await expect(status(page, 'Total')).toHaveText('48 s, 0.40 cores');
  await Promise.all([page.waitForEvent('download'), page.getByRole('button', { name: 'folded' }).click()]);

  await drop(page.getByRole('main'), 'proxied.folded', 'main 1');
  await page.getByRole('button', { name: 'Upload' }).click();
  await page.getByRole('link', { name: 'On-CPU' }).click();
  await expect(box(page, 'main')).toBeVisible();

  await page.waitForResponse(`${baseURL}readyz`);
  await page.getByRole('link', { name: 'Cluster Profiler' }).click();
  expect(page.url()).toBe(baseURL);
  const licences = await page
    .getByRole('link', { name: 'Licences' })
    .evaluate((it: HTMLAnchorElement) => it.href);
  await expect(await page.request.get(licences)).toBeOK();
});
