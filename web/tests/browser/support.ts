import { test as base, expect, type Locator, type Page } from '@playwright/test';

export { expect };

export const JOB = 'Order analytics';
export const HOT = 'Enrich with customer history';
export const HOT_METHOD = 'workload.Costs$History.map';

interface Fixtures {
  /** The console errors that the test provokes. */
  provoked: RegExp | undefined;
  watch: undefined;
}

/** Every test also fails on a console error, a dialog, or a request outside the server's address. */
export const test = base.extend<Fixtures>({
  provoked: [undefined, { option: true }],
  watch: [
    async ({ page, provoked, baseURL }, use) => {
      const faults: string[] = [];
      page.on(
        'console',
        (it) => it.type() === 'error' && !provoked?.test(it.text()) && faults.push(it.text()),
      );
      page.on('pageerror', (error) => faults.push(error.message));
      page.on('dialog', (dialog) => faults.push(`dialog: ${dialog.message()}`));
      page.on(
        'request',
        (it) => !['blob:', baseURL].some((start) => it.url().startsWith(start)) && faults.push(it.url()),
      );
      await use(undefined);
      expect(faults).toEqual([]);
    },
    { auto: true },
  ],
});

export async function open(page: Page, place: Record<string, string>) {
  await page.goto(`./?${new URLSearchParams(place)}`);
}

export function parameter(page: Page, name: string) {
  return new URL(page.url()).searchParams.get(name);
}

/** The stacks of a query, from the format that the page does not read. */
export async function stacks(page: Page, params: Record<string, string>, route = 'flamegraph') {
  const answer = await page.request.get(`/api/v1/${route}`, { params: { ...params, format: 'folded' } });
  await expect(answer).toBeOK();
  const lines = (await answer.text()).split('\n').filter(Boolean);
  return lines.map((line) => ({
    frames: line.slice(0, line.lastIndexOf(' ')).split(';'),
    value: Number(line.slice(line.lastIndexOf(' '))),
  }));
}

export function sum(stacks: { value: number }[]) {
  return stacks.reduce((total, { value }) => total + value, 0);
}

/** A range of the Flink run that is this long, and that the server has whole, so that its figures stay put. */
export async function settledRange(page: Page, seconds: number) {
  const from = Number(process.env.FLINK_FROM);
  const until = from + seconds * 1000;
  const later = { operator: HOT, from: String(until), until: String(until + 3_600_000) };
  await expect.poll(async () => sum(await stacks(page, later))).toBeGreaterThan(0);
  return { from: String(from), until: String(until) };
}

/** Imports stacks with their milliseconds of CPU, as a service of their own, and gives its flame graph's place. */
export async function imported(
  page: Page,
  service: string,
  lines: string[],
  [from, until] = [60, 50],
  pod = 'a',
) {
  // Like an agent's, these windows are aligned to the clock.
  const start = Math.floor(Number(process.env.FLINK_FROM) / 10_000) * 10_000;
  const ago = (seconds: number) => String(start - seconds * 1000);
  const params = {
    name: `${service}.cpu{pod=${pod}}`,
    format: 'folded',
    units: 'milliseconds',
    from: ago(from),
    until: ago(until),
  };
  await expect(await page.request.post('/ingest', { params, data: lines.join('\n') })).toBeOK();
  return { view: 'flame', query: `{service_name="${service}"}`, from: params.from, until: params.until };
}

/** The page writes three digits, so the first time in the element is within 0.5% of the true one. */
export async function expectTime(element: Locator, nanoseconds: number) {
  const units: Record<string, number> = { min: 6e10, s: 1e9, ms: 1e6, µs: 1e3 };
  const error = async () => {
    const [, number, unit] = /([\d.,]+) (min|ms|µs|s)/.exec(await element.innerText()) ?? [];
    return Math.abs((Number(number?.replace(',', '')) * units[unit]) / nanoseconds - 1);
  };
  await expect.poll(error).toBeLessThanOrEqual(0.005);
}

export function graph(page: Page) {
  return page.getByRole('application', { name: 'Flame graph' });
}

/** The boxes of a frame. A box's tooltip starts with the whole name. */
export function box(page: Page, name: string) {
  const start = new RegExp(`^${name.replace(/[$.()[\]]/g, '\\$&')}\\n`);
  return graph(page).locator('g', { has: page.locator('title', { hasText: start }) });
}

export async function widest(boxes: Locator) {
  await expect(boxes.first()).toBeAttached();
  const widths = await boxes.evaluateAll((all) => all.map((it) => it.getBoundingClientRect().width));
  return boxes.nth(widths.indexOf(Math.max(...widths)));
}

export function row(page: Page, table: string, name: string) {
  const link = page.getByRole('link', { name, exact: true });
  return page.getByRole('table', { name: table }).getByRole('row').filter({ has: link });
}

export function status(page: Page, name: string) {
  return page.getByRole('status', { name, exact: true });
}

/** Holds back the next request that matches. Once that is made, `held` gives the function that lets it go. */
export async function holdNext(page: Page, url: RegExp) {
  let hold: (release: () => Promise<void>) => void;
  const held = new Promise<() => Promise<void>>((resolve) => (hold = resolve));
  await page.route(url, (route) => hold(() => route.continue()), { times: 1 });
  return { held };
}

/** The two minutes of `profiler-e2e/tests/browser/planted.rs`. */
export const PLANTED = {
  from: process.env.PLANTED_FROM,
  until: String(Number(process.env.PLANTED_FROM) + 120_000),
};

export function cells(row: Locator) {
  return row.getByRole('cell');
}

/** Drops a file on an element, as a file manager would. */
export async function drop(element: Locator, name: string, content: string | Buffer) {
  const dataTransfer = await element.page().evaluateHandle(
    ([name, bytes]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([new Uint8Array(bytes)], name));
      return transfer;
    },
    [name, [...Buffer.from(content)]] as const,
  );
  await element.dispatchEvent('drop', { dataTransfer });
}

/** A scripted agent's heartbeat. It gives the captures that the agent is asked for. */
export async function beat(page: Page, number: number, report: object, captures: object[] = []) {
  const data = { report: { features: ['captures'], ...report }, captures, hold: 0, now: Date.now() };
  const instance = `00000000-0000-4000-8000-${String(number).padStart(12, '0')}`;
  const answer = await page.request.put(`/api/v1/agents/${instance}`, { data });
  await expect(answer).toBeOK();
  return (await answer.json()).captures as { id: number }[];
}
