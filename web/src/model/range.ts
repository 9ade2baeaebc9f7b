/** Ranges as the API reads them. */

import type { Covered } from '../api/types';

const UNITS: Partial<Record<string, number>> = { ms: 1, s: 1e3, m: 6e4, h: 3.6e6, d: 8.64e7, w: 6.048e8 };
const DEFAULT_LENGTH = 15 * 60_000;
/** The agents' usual window, which is aligned to the clock. */
const WINDOW = 10_000;

/** Unix milliseconds, or NaN. */
function resolve(text: string, now: number): number {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * (Number(text) < 1e11 ? 1000 : 1);
  const relative = /^now(?:([-+])((?:\d+[a-z]+)+))?$/.exec(text);
  if (!relative) return /(Z|[-+]\d\d:\d\d)$/i.test(text) ? Date.parse(text) : NaN;
  const parts = [...(relative[2] ?? '').matchAll(/(\d+)([a-z]+)/g)];
  const offset = parts.reduce((sum, [, count, unit = '']) => sum + Number(count) * (UNITS[unit] ?? NaN), 0);
  return relative[1] === '-' ? now - offset : now + offset;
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
  const text = (time: number) => new Date(time).toISOString().replace('.000Z', 'Z');
  return { from: text(from), until: text(until) };
}

/** A window counts only if it starts in the range, so a dragged range grows to hold those that it touches. */
export function toWholeWindows({ from, until }: Covered): Covered {
  return { from: Math.floor(from / WINDOW) * WINDOW, until: Math.ceil(until / WINDOW) * WINDOW };
}
