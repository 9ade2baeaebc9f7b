/** A real Flink job, which runs throughout. */

import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import {
  beat,
  box,
  expect,
  expectTime,
  HOT,
  HOT_METHOD,
  JOB,
  open,
  parameter,
  row,
  settledRange,
  stacks,
  status,
  sum,
  test,
  widest,
} from './support';

test('three clicks lead from the overview to the hot operator’s method, and back', async ({ page }) => {
  const range = await settledRange(page, 4);
  const own = await stacks(page, { ...range, operator: HOT });
  await open(page, range);
  await expectTime(
    row(page, 'Jobs', JOB).getByRole('cell').nth(1),
    sum(await stacks(page, { ...range, job: JOB })),
  );
  await expect(row(page, 'Jobs', JOB).locator('canvas')).toBeVisible();

  await page.getByRole('link', { name: JOB }).click();
  await expectTime(row(page, 'Vertices', HOT).getByRole('cell').nth(2), sum(own));
  await row(page, 'Vertices', HOT).getByRole('link', { name: HOT, exact: true }).click();
  await expectTime(status(page, 'Total'), sum(own));
  const method = await widest(box(page, HOT_METHOD));
  await expect(method).toBeInViewport();
  await method.click();
  await expect(status(page, 'Frame')).toContainText(HOT_METHOD);
  await page.getByRole('button', { name: 'Select function' }).click();

  const inMethod = sum(own.filter(({ frames }) => frames.includes(HOT_METHOD)));
  expect(inMethod).toBeGreaterThan(0.9 * sum(own));
  const calls = page.getByRole('region', { name: 'Callers and callees' });
  await expectTime(calls.locator('strong'), inMethod);
  await expect(calls.getByRole('table', { name: 'Callees' })).toContainText('Costs$Measured.compute');
  await expect(box(page, HOT_METHOD).and(page.locator('.marked')).first()).toBeAttached();
  await expect(box(page, 'workload.Costs$Profile.map')).toHaveCount(0);

  await page.reload();
  await expect(calls.getByRole('heading')).toHaveText(HOT_METHOD);
  for (const table of ['Top functions', 'Top functions', 'Vertices', 'Jobs']) {
    await page.goBack();
    await expect(page.getByRole('table', { name: table })).toBeVisible();
  }
});

test('the operator that sleeps is named as the bottleneck, and its code is a click away', async ({
  page,
}) => {
  await open(page, { view: 'jobs', ...(await settledRange(page, 4)) });
  const verdict = page.getByRole('note', { name: 'Bottleneck' });
  await expect(verdict).toContainText(
    /^The bottleneck is “Store clicks.* sleeping on a timer.* It holds up “Decode clicks”/,
  );
  // The vertex comes first. Its operator of the same name has a row only if some time is not tied to it.
  await expect(row(page, 'Vertices', 'Decode clicks').first().getByRole('img')).toHaveAccessibleName(
    /back-pressured (>?9\d|100)%/,
  );
  await verdict.getByRole('link', { name: 'See its code' }).click();
  await expect(await widest(box(page, 'workload.Waits$SlowStore.map'))).toBeInViewport();

  await open(page, { view: 'jobs', query: `{operator="${HOT}"}` });
  await expect(page.getByText('It cannot show a bottleneck')).toBeVisible();
  await expect(verdict).toHaveCount(0);
});

test('the job is drawn in the order of its records, coloured by what each vertex does', async ({ page }) => {
  await open(page, await settledRange(page, 4));
  await page.getByRole('link', { name: JOB }).click();
  const vertex = (name: RegExp) => page.getByRole('group', { name: 'Job graph' }).getByRole('link', { name });
  const [before, slow] = [vertex(/Decode clicks/), vertex(/Store clicks/)];
  await expect(before).toHaveClass('is-backpressure');
  await expect(slow).toHaveClass('is-busy suspect');
  await expect(slow).toContainText(/Bottleneck: busy (>?9\d|100)%/);
  const [left, right] = [await before.boundingBox(), await slow.boundingBox()];
  expect(left.x + left.width).toBeLessThan(right.x);
  await slow.click();
  await expect(box(page, 'workload.Waits$SlowStore.map').first()).toBeAttached();
});

test('a method’s time is on the line of its source that takes it', async ({ page }) => {
  const range = await settledRange(page, 4);
  const own = await stacks(page, { ...range, operator: HOT });
  await open(page, { ...range, view: 'flame', query: `{operator="${HOT}"}`, function: HOT_METHOD });
  const source = '../profiler-e2e/java/flink/Costs.java';
  const text = 'return compute(record, 3, false);';
  const number =
    readFileSync(source, 'utf8')
      .split('\n')
      .findIndex((it) => it.includes(text)) + 1;
  await page.getByLabel('Source files').setInputFiles(source);
  const line = page.getByRole('table', { name: 'Lines of Costs.java' }).getByRole('row', { name: text });
  await expect(line.getByRole('rowheader')).toHaveText(new RegExp(`^${number}\\s*return`));
  const calling = own.filter(
    ({ frames }) => frames.includes(HOT_METHOD) && frames.includes('workload.Costs$Measured.compute'),
  );
  await expectTime(line.getByRole('cell').last(), sum(calling));
});

test('two subtasks are compared', async ({ page }) => {
  const range = await settledRange(page, 4);
  await open(page, { view: 'jobs', ...range });
  await page.getByRole('button', { name: '2 subtasks' }).click();
  await expect(row(page, 'Vertices', 'Subtask 1')).toBeVisible();
  await row(page, 'Vertices', HOT).getByRole('link', { name: 'Compare' }).click();

  const subtasks = [];
  for (const side of ['A', 'B']) {
    const subtask = await page
      .getByRole('group', { name: `Side ${side}` })
      .getByLabel('subtask')
      .inputValue();
    await expectTime(
      status(page, `Total of ${side}`),
      sum(await stacks(page, { ...range, operator: HOT, subtask })),
    );
    subtasks.push(subtask);
  }
  await expect(page.getByRole('heading', { name: HOT })).toBeVisible();
  expect(subtasks.sort()).toEqual(['0', '1']);
  await page.getByRole('searchbox').fill('History.map');
  await expect(page.getByRole('table', { name: 'Largest changes' })).toBeVisible();
  await expect(status(page, 'Matched')).toHaveText(/^Matched: >?(9\d|100).* of A, >?(9\d|100).* of B$/);
});

test('a thread whose name is markup shows as text', async ({ page }) => {
  const name = '<img src=x onerror=alert(1)>';
  await open(page, { by: 'task' });
  await page.getByRole('link', { name }).click();
  await expect(page.getByRole('heading', { name })).toBeVisible();
  await page.getByLabel('Group by').selectOption('task');
  await expect(box(page, `task=${name}`).locator('div')).toHaveText(`task=${name}`);
  await box(page, `task=${name}`).hover();
  await expect(status(page, 'Frame')).toContainText(name);
  await page.getByRole('combobox', { name: 'Selector' }).fill('{task="<');
  await expect(page.getByRole('option', { name })).toBeVisible();
  await expect(page.locator('img')).toHaveCount(0);
});

test('a selector is completed by keyboard', async ({ page }) => {
  await open(page, { view: 'flame' });
  const selector = page.getByRole('combobox', { name: 'Selector' });
  for (const [typed, choice] of [
    ['oper', 'operator'],
    ['hist', HOT],
  ]) {
    await selector.pressSequentially(typed);
    await expect(page.getByRole('listbox').getByRole('option')).toHaveText([choice]);
    await selector.press('ArrowDown');
    await selector.press('Enter');
  }
  await selector.press('Enter');
  await expect(page.getByRole('heading', { name: HOT })).toBeVisible();
  expect(parameter(page, 'query')).toBe(`{operator="${HOT}"}`);
});

test('a capture is started, followed, downloaded and opened, and another is stopped', async ({ page }) => {
  await open(page, { view: 'captures', query: `{job="${JOB}"}` });
  const start = async (duration: string, id: number) => {
    await page.getByLabel('Duration').fill(duration);
    await page.getByRole('button', { name: 'Start', exact: true }).click();
    return page.getByRole('row', { name: `Capture ${id} ` });
  };
  const first = await start('2s', 1);
  await expect(first.locator('.badge')).toHaveText('complete');

  const second = await start('5m', 2);
  await expect
    .poll(() => second.getByRole('progressbar').evaluate((bar: HTMLProgressElement) => bar.value))
    .toBeGreaterThan(0);
  await second.getByRole('button', { name: 'Stop' }).click();
  await expect(second.locator('.badge')).toHaveText('complete');
  await expect(second).toContainText('stopped after');

  const [archive] = await Promise.all([
    page.waitForEvent('download'),
    first.getByRole('button', { name: 'Download' }).click(),
  ]);
  expect(archive.suggestedFilename()).toBe('capture-1.tar.gz');
  expect(execFileSync('tar', ['-tzf', await archive.path()], { encoding: 'utf8' })).toContain('manifest');

  await first.getByRole('link', { name: 'Open' }).click();
  await expect(page.getByRole('note', { name: 'Capture' })).toContainText('2 s at 997 Hz');
  await expectTime(status(page, 'Total'), sum(await stacks(page, {}, 'captures/1/flamegraph')));
  await page.getByRole('searchbox').fill(HOT_METHOD);
  await expect(page.getByRole('link', { name: 'Costs$History.map' })).toBeVisible();
});

test('agents are listed with their problems', async ({ page }) => {
  const report = {
    node: 'late-node',
    version: '0',
    kernel: '6.1',
    architecture: 'x86_64',
    features: [],
    scope: 'a test',
    labels: {},
    started: 0,
    drops: { spool_full: 1200 },
    unsent_batches: 3,
    problems: ['its disk is full'],
  };
  await beat(page, 1, report);
  await open(page, { view: 'agents' });
  await expect(page.getByRole('row', { name: 'late-node' })).toContainText(
    /Its disk is full.*spool_full: 1,200/,
  );
  await expect(page.getByRole('row', { name: 'flink-node' }).locator('.badge')).toHaveText('live');
});
