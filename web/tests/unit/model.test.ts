import { expect, test } from 'vitest';
import { gapAt } from '../../src/model/completion';
import { amount, percent, span, splitPackage, visible } from '../../src/model/format';
import { canBeJudged } from '../../src/model/jobs';
import {
  isWidened,
  observed,
  resolveBase,
  resolveRange,
  sameWindows,
  toWholeWindows,
} from '../../src/model/range';
import { rate, rates, stepFor } from '../../src/model/rates';
import { narrow, parse, titleOf, valueOf } from '../../src/model/selector';

test('a selector is read in every way of quoting', () => {
  expect(parse(String.raw`{ a="x\"}, \xc3\xa9\101", "k.b" !~ 'y\n' , c=~` + '`\\d`,}')).toEqual([
    { name: 'a', operator: '=', value: 'x"}, éA' },
    { name: 'k.b', operator: '!~', value: 'y\n' },
    { name: 'c', operator: '=~', value: '\\d' },
  ]);
  expect(parse('{a="b" c="d"}')).toBeUndefined();
});

test('narrowing replaces a label’s conditions, and any value survives it', () => {
  expect(narrow('{a=~"x.*",b!="y"}', { a: 'x"1', c: null })).toBe('{b!="y", a="x\\"1", c=""}');
  const awkward = '"\\x41\n\0<é🚀';
  expect(valueOf(narrow(undefined, { task: awkward }), 'task')).toBe(awkward);
});

test('only whole jobs are judged', () => {
  expect([undefined, '{job="a",pod="b"}', '{wait!="idle"}', '{vertex="v"}', '{'].map(canBeJudged)).toEqual([
    true,
    true,
    false,
    false,
    false,
  ]);
});

test.each([
  ['|', 'pod', '{pod="|'],
  ['{a="b", p|}', 'pod', '{a="b", pod="|}'],
  ['{pod="|}', 'web', '{pod="web"|}'],
  ['{pod="o|ld", a="b"}', 'web', '{pod="web"|, a="b"}'],
  ['{pod="|, a="b"}', 'web', '{pod="web"|, a="b"}'],
  ['{pod=~|', 'a.b', '{pod=~"a\\\\.b"|}'],
])('completing %s with %s gives %s', (before, choice, after) => {
  const filled = gapAt(before.replace('|', ''), before.indexOf('|'))?.fill(choice);
  expect(filled).toEqual({ text: after.replace('|', ''), caret: after.indexOf('|') });
});

test('a steady load is level, also in steps that the data only partly covers', () => {
  const points = [
    { time: 0, value: 8e9 },
    { time: 10_000, value: 20e9 },
    { time: 30_000, value: 2e9 },
  ];
  const series = [{ labels: {}, total: 30e9, from: 6000, until: 31_000, points }];
  expect(
    rates({ unit: 'nanoseconds', total: 30e9, from: 6000, until: 31_000, step: 10_000, series }, series),
  ).toEqual([2, 2, 0, 2]);
});

test('rates go by the time that passed, where the clock went back', () => {
  const series = [{ labels: {}, total: 20e9, points: [{ time: 0, value: 20e9, duration: 20_000 }] }];
  expect(
    rates({ unit: 'nanoseconds', total: 20e9, from: 0, until: 19_000, step: 19_000, series }, series),
  ).toEqual([1]);
  expect(rate(20e9, { from: 0, until: 19_000, duration: 20_000 })).toBe(1);
});

test('ranges are read as the API reads them', () => {
  expect(resolveRange('now-1h30m', undefined, 1e7)).toEqual({ from: 4.6e6, until: 1e7 });
  expect(resolveRange(undefined, '1970-01-01T01:00:00Z', 0)).toEqual({ from: 2.7e6, until: 3.6e6 });
  expect(resolveRange('5', '200000000000', 0)).toEqual({ from: 5000, until: 2e11 });
  expect(resolveRange('yesterday', undefined, 1e7)).toBeUndefined();
  expect(toWholeWindows({ from: 12_000, until: 13_000 })).toEqual({ from: 10_000, until: 20_000 });
});

const range = (from: number, until: number) => ({ from: from * 1000, until: until * 1000 });

test('units may be spelled out, and a base with one end is as long as the other side', () => {
  expect(resolveRange('now-1.5hours 2min', undefined, 1e7)).toEqual(range(4480, 10_000));
  expect(resolveBase('100', undefined, range(500, 560), 0)).toEqual(range(100, 160));
  expect(resolveBase(undefined, 'now-1m', range(500, 560), 560_000)).toEqual(range(440, 500));
});

test('a range that is not aligned is as long as the windows that start in it', () => {
  expect(observed(range(10, 70), range(5, 65), 1e9)).toEqual(range(10, 70));
});

test('a second request ends no later than the first', () => {
  expect(sameWindows(range(10, 70), range(5, 65))).toEqual(range(10, 65));
  expect(sameWindows(range(10, 50), range(5, 65))).toEqual(range(10, 50));
  // A rollup, whose samples all came after the range.
  expect(sameWindows(range(200, 300), range(5, 65))).toEqual(range(5, 65));
});

test('a rollup widens a short range, but a last window does not', () => {
  expect(isWidened(range(0, 300), range(60, 120))).toBe(true);
  expect(isWidened(range(200, 260), range(60, 120))).toBe(true);
  expect(isWidened(range(70, 130), range(61, 121))).toBe(false);
  expect(isWidened(range(0, 86_500), range(100, 86_500))).toBe(false);
});

test('long ranges get steps that rollups can serve', () => {
  const hours = [0.25, 1, 6, 24, 168];
  expect(hours.map((it) => stepFor(it * 3.6e6, 60) / 1000)).toEqual([20, 60, 600, 1500, 10_800]);
});

test('rounding never shows a little as none, or nearly all as all', () => {
  expect([0, 1, 5000, 9999, 10_000].map((it) => percent(it, 10_000))).toEqual([
    '0%',
    '<0.1%',
    '50.0%',
    '>99.9%',
    '100%',
  ]);
  expect([amount(0), amount(1_234_567), amount(9e10), amount(1536, 'bytes')]).toEqual([
    '0',
    '1.23 ms',
    '1.5 min',
    '1.5 KiB',
  ]);
});

test('a span is written as a clock would show it', () => {
  const seconds = [0.018, 27.8, 80, 899.7, 5400, 86_400 + 7100];
  expect(seconds.map((it) => span(it * 1000))).toEqual([
    '18 ms',
    '27.8 s',
    '1 min 20 s',
    '15 min',
    '1 h 30 min',
    '1 d 2 h',
  ]);
});

test('two selectors are named by what they share', () => {
  expect(titleOf('{job="j",operator="a"}', '{job="j",operator="b"}')).toBe('j');
  expect(titleOf('{pod="a"}', undefined)).toBeUndefined();
});

test('names keep their class, and hide nothing', () => {
  expect(splitPackage('org.a.B$C.run')).toEqual(['org.a.', 'B$C.run']);
  expect(visible('a\n\u202eb')).toBe('a\\u{a}\\u{202e}b');
});
