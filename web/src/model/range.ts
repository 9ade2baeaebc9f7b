/** Ranges as the API reads them. */

import type { Covered } from '../api/types';
import { absolute, moment } from './time';

const UNITS: [RegExp, number][] = [
  [/^(ms|msec|millis)$/, 1],
  [/^(s|secs?|seconds?)$/, 1e3],
  [/^(m|mins?|minutes?)$/, 6e4],
  [/^(h|hrs?|hours?)$/, 3.6e6],
  [/^(d|days?)$/, 8.64e7],
  [/^(w|wks?|weeks?)$/, 6.048e8],
  [/^(M|months?)$/, 30.44 * 8.64e7],
  [/^(y|yrs?|years?)$/, 365.25 * 8.64e7],
];
const DEFAULT_LENGTH = 15 * 60_000;
/** The agents' usual window, which is aligned to the clock. */
const WINDOW = 10_000;
/** From a window's end until the server has it. */
const DELIVERY = 5000;
/** A range that grows by less than this share is much the same. */
const NOTABLY_WIDER = 0.05;
/** With samples in less than this share of a range, an average over it misleads. */
const MOSTLY = 0.8;

/** Unix milliseconds, or NaN. */
function resolve(text: string, now: number): number {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * (Number(text) < 1e11 ? 1000 : 1);
  const relative = /^now(?:([-+ ])((?:[\d.]+ *[a-zM]+ *)+))?$/.exec(text);
  if (!relative) return /(Z|[-+]\d\d:\d\d)$/i.test(text) ? Date.parse(text) : NaN;
  const parts = [...(relative[2] ?? '').matchAll(/([\d.]+) *([a-zM]+)/g)];
  const size = (unit: string) => UNITS.find(([names]) => names.test(unit))?.[1] ?? NaN;
  const offset = parts.reduce((sum, [, count, unit = '']) => sum + Number(count) * size(unit), 0);
  return relative[1] === '-' ? now - offset : now + offset;
}

/** An end of the address's range, as a field shows it. One that moves with the clock stays as it is. */
export function shownEnd(text = ''): string {
  const time = text.startsWith('now') ? NaN : resolve(text, 0);
  if (Number.isNaN(new Date(time).getTime())) return text;
  return moment(time).replace(
    ' U',
    time % 1000 ? `.${String(Math.floor(time % 1000)).padStart(3, '0')} U` : ' U',
  );
}

export function resolveRange(
  from: string | undefined,
  until: string | undefined,
  now: number,
): Covered | undefined {
  const end = resolve(until ?? 'now', now);
  const start = from ? resolve(from, now) : end - DEFAULT_LENGTH;
  return start < end ? { from: start, until: end } : undefined;
}

export function rangeParams({ from, until }: Covered): { from: string; until: string } {
  return { from: absolute(from), until: absolute(until) };
}

/** A window counts only if it starts in the range, so a dragged range grows to hold those that it touches. */
export function toWholeWindows({ from, until }: Covered): Covered {
  return { from: Math.floor(from / WINDOW) * WINDOW, until: Math.ceil(until / WINDOW) * WINDOW };
}

/** A diff's base. With only one end of its own, it is as long as the other side. */
export function resolveBase(
  from: string | undefined,
  until: string | undefined,
  other: Covered,
  now: number,
): Covered | undefined {
  if (!from && !until) return other;
  const start = from ? resolve(from, now) : resolve(until ?? '', now) - length(other);
  const end = until ? resolve(until, now) : start + length(other);
  return start < end ? { from: start, until: end } : undefined;
}

export function length({ from, until }: Covered): number {
  return until - from;
}

export function hull(one: Covered, other: Covered): Covered {
  return { from: Math.min(one.from, other.from), until: Math.max(one.until, other.until) };
}

/** The time that both hold. */
export function overlap(one: Covered, other: Covered): number {
  return Math.max(0, Math.min(one.until, other.until) - Math.max(one.from, other.from));
}

/** The end of the last window that the server can be expected to have. */
export function settled(now: number): number {
  return Math.floor((now - DELIVERY) / WINDOW) * WINDOW;
}

/**
 * The time in which an answer could have had samples: that of the windows which start in the range asked for and have
 * arrived, and whatever else it covers.
 */
export function observed(covered: Covered, asked: Covered, now: number): Covered {
  const from = Math.ceil(asked.from / WINDOW) * WINDOW;
  return hull(covered, { from, until: Math.min(asked.until, settled(now)) });
}

/** Rollups and long windows count whole. A usual window that juts out is not worth a word. */
export function isWidened(covered: Covered, asked: Covered): boolean {
  const beyond = length(covered) - overlap(covered, asked);
  return beyond > Math.max(WINDOW + DELIVERY, NOTABLY_WIDER * length(asked));
}

/** Whether something has had no window for a while before the end of `range`. Windows may come a little apart. */
export function endedEarly({ until }: Covered, range: Covered): boolean {
  return range.until - until > 2 * WINDOW;
}

export function isPartlyFilled(covered: Covered, range: Covered): boolean {
  return length(covered) < MOSTLY * length(range);
}

/** Selects an answer's windows again. Its own end would add those of other agents that start during its last one. */
export function sameWindows(covered: Covered, asked: Covered): Covered {
  const until = Math.min(covered.until, asked.until);
  return covered.from < until ? { from: covered.from, until } : asked;
}
