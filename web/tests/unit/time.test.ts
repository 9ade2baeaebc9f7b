import { beforeAll, expect, test, vi } from 'vitest';
import { shownEnd } from '../../src/model/range';
import { moment, period, readTyped } from '../../src/model/time';

beforeAll(() => void vi.stubEnv('TZ', 'Europe/Berlin'));

const now = Date.parse('2026-12-29T03:00:00Z');
const read = (from: string, until = '') => Object.values(readTyped({ from, until }, now)).filter(Boolean);

test.each([
  ['03:12', '2026-12-29T02:12:00Z'],
  ['3:12', '2026-12-29T02:12:00Z'],
  ['0312', '2026-12-29T02:12:00Z'],
  ['23:50', '2026-12-28T22:50:00Z'],
  ['02:12 utc', '2026-12-29T02:12:00Z'],
  ['20261229', '2026-12-28T23:00:00Z'],
  ['2026-12-29\u00a0 03:12 ', '2026-12-29T02:12:00Z'],
  ['2026-07-01 03:12:05', '2026-07-01T01:12:05Z'],
  ['2026-12-29T03:12:00.250-05:00', '2026-12-29T08:12:00.250Z'],
  ['12-31 10:00', '2025-12-31T09:00:00Z'],
  ['2026-10-25 02:30 UTC+2', '2026-10-25T00:30:00Z'],
  ['Now-1h', 'now-1h'],
  ['1798513200', '1798513200'],
])('%s is %s', (typed, meant) => expect(read(typed)).toEqual([meant]));

test.each([
  ['24:00', 'not a time'],
  ['2026-02-30', 'not a time'],
  ['12345', 'not a time'],
  ['03:12 UTC+99', 'not a time'],
  ['01/02/2026', 'not a time'],
  ['2026-03-29 02:30', 'not a time'],
  ['2026-10-25 02:30', 'add UTC+2 or UTC+1'],
])('%s is refused', (typed, reason) => expect(() => read(typed)).toThrow(reason));

test('an end without a date is on the side of the other that makes a range', () => {
  expect(read('23:50', '00:10')).toEqual(['2026-12-28T22:50:00Z', '2026-12-28T23:10:00Z']);
  expect(read('2026-06-01 10:00', '11:00')).toEqual(['2026-06-01T08:00:00Z', '2026-06-01T09:00:00Z']);
  expect(read('10:00', '2026-06-01 11:00')).toEqual(['2026-06-01T08:00:00Z', '2026-06-01T09:00:00Z']);
});

test('a time that the clocks skipped is not moved to another day', () => {
  expect(() => read('2026-03-29 01:30', '02:30')).toThrow('not a time');
});

test('whatever the page prints reads back, also where the clocks change', () => {
  for (let hour = 0; hour < 48; hour++) {
    const from = Date.parse('2026-10-24T00:30:00Z') + hour * 3.6e6;
    const until = from + 5.4e6;
    expect(read(moment(from), shownEnd(String(until + 7))).map(Date.parse)).toEqual([from, until + 7]);
    expect(read(`${period(from, until)} (1 h 30 min)`).map(Date.parse)).toEqual([from, until]);
  }
});
