/** Times as people read and type them: in the browser's zone, or in UTC. Links and requests have them absolute. */

import { keptStore } from '../store';

export const isUtc = keptStore(() => localStorage, 'cluster-profiler-utc', false);

const MINUTE = 60_000;
const DAY = 86_400_000;

const DATE = String.raw`(?:(?<year>\d{4})[-/]?)?(?<month>\d\d)[-/]?(?<day>\d\d)`;
const CLOCK = String.raw`(?<hour>\d\d?):?(?<minute>\d\d)(?::?(?<second>\d\d(?:\.\d+)?))?`;
const ZONE = String.raw`(?: ?(?<zone>z|utc|gmt|(?:utc|gmt)?(?<sign>[-+−])(?<hours>\d\d?)(?::?(?<minutes>\d\d))?))?`;
/** Four digits alone are a clock, and eight a date. */
const FORMS = [
  String.raw`(?!\d{5})${CLOCK}`,
  String.raw`(?=\d{4}|\d\d[-/])(?!\d{4,7}(?:[t ]|$))${DATE}(?:[t ]?${CLOCK})?`,
].map((form) => new RegExp(`^${form}${ZONE}$`, 'i'));
/** What only the server needs to read: `now-1h`, and Unix seconds or milliseconds of this century. */
const FOR_THE_SERVER = /^(now.*|0|1\d{9}(\d{3})?(\.\d+)?)$/;

/** How far the chosen zone is ahead of UTC. */
function offsetAt(time: number): number {
  return isUtc.value ? 0 : -new Date(time).getTimezoneOffset() * MINUTE;
}

/** An offset, as abbreviations such as IST mean several zones. */
export function zoneAt(time: number, offset = offsetAt(time)): string {
  const minutes = Math.abs(Math.round(offset / MINUTE));
  const rest = minutes % 60 ? `:${String(minutes % 60).padStart(2, '0')}` : '';
  return minutes ? `UTC${offset < 0 ? '-' : '+'}${Math.floor(minutes / 60)}${rest}` : 'UTC';
}

/** `2026-01-31 03:12:00`, without its zone. */
export function onTheClock(time: number): string {
  return new Date(time + offsetAt(time)).toISOString().slice(0, 19).replace('T', ' ');
}

export function moment(time: number): string {
  return `${onTheClock(time)} ${zoneAt(time)}`;
}

export function period(from: number, until: number): string {
  if (zoneAt(from) !== zoneAt(until)) return `${moment(from)} to ${moment(until)}`;
  const [start, end] = [onTheClock(from), moment(until)];
  return `${start} to ${end.startsWith(start.slice(0, 10)) ? end.slice(11) : end}`;
}

export function absolute(time: number): string {
  return new Date(time).toISOString().replace('.000Z', 'Z');
}

/** A reading of the clock on one day. When the clocks change, it has two instants or none. */
interface Reading {
  about: number;
  instants: number[];
}

/** What a text may mean, the earliest first. One without a date or a year has the days around `near`. */
function readings(text: string, near: number): Reading[] {
  const found = FORMS.map((form) => form.exec(text)?.groups).find(Boolean) as
    Partial<Record<string, string>> | undefined;
  if (!found) return [];
  const number = (name: string) => Number(found[name] ?? 0);
  if (number('hour') > 23 || number('minute') > 59 || number('second') >= 60) return [];
  if (number('hours') > 14 || number('minutes') > 59) return [];
  const clock = (number('hour') * 60 + number('minute')) * MINUTE + Math.round(number('second') * 1000);
  const stated = (found.sign === '+' ? 1 : -1) * (number('hours') * 60 + number('minutes')) * MINUTE;

  const years = found.year ? [number('year')] : [-1, 0, 1].map((it) => new Date(near).getUTCFullYear() + it);
  const days = found.day
    ? years
        .map((year) => Date.UTC(year, number('month') - 1, number('day')))
        .filter((it) => new Date(it).getUTCMonth() === number('month') - 1)
    : [-2, -1, 0, 1, 2].map((it) => (Math.floor(near / DAY) + it) * DAY);
  return days.map((day) => {
    const face = day + clock;
    if (found.zone) return { about: face - stated, instants: [face - stated] };
    const offsets = new Set([offsetAt(face - DAY), offsetAt(face + DAY)]);
    const instants = [...offsets].map((it) => face - it).filter((time) => time + offsetAt(time) === face);
    return { about: instants[0] ?? face - offsetAt(face - DAY), instants };
  });
}

/** The reading that is next after `near`, or else the last before it. One with a whole date has only one. */
function instant(text: string, near: number, side: 'after' | 'before'): number {
  const all = readings(text, near);
  const chosen =
    (side === 'after'
      ? all.find(({ about, instants }) => (instants.at(-1) ?? about) > near)
      : all.findLast(({ about }) => about <= near)) ?? all[0];
  const [first, second] = chosen?.instants ?? [];
  if (first === undefined)
    throw new Error(`“${text}” is not a time here; write it like 03:12, 2026-01-31 03:12 or now-1h`);
  if (second !== undefined)
    throw new Error(
      `“${text}” came twice, as the clocks went back; add ${zoneAt(first)} or ${zoneAt(second)}`,
    );
  return first;
}

export interface Ends {
  from?: string;
  until?: string;
}

/** Turns typed times into the address's. A period that the page has printed may stand in either field. */
export function readTyped(typed: Ends, now: number): Ends {
  let [from = '', until = ''] = [typed.from, typed.until].map((it) =>
    it
      ?.replace(/\s+/g, ' ')
      .replace(/\(.*\)\.? ?$/, '')
      .trim()
      .replace(/^now/i, 'now'),
  );
  const [start, end] = [from, until].map((it) => it.split(' to ')).find((it) => it.length === 2) ?? [];
  if (start && end)
    [from, until] = [/utc/i.test(start) ? start : `${start} ${/utc.*/i.exec(end)?.[0] ?? ''}`.trim(), end];

  const isTyped = (text: string) => text !== '' && !FOR_THE_SERVER.test(text);
  // An end without a date is on the side of the other one that makes a range.
  const latest = isTyped(until) && readings(until, now).length === 1 ? instant(until, now, 'before') : now;
  const first = isTyped(from) ? instant(from, latest, 'before') : undefined;
  const last = isTyped(until)
    ? instant(until, first ?? now, first === undefined ? 'before' : 'after')
    : undefined;
  return {
    from: first === undefined ? from || undefined : absolute(first),
    until: last === undefined ? until || undefined : absolute(last),
  };
}
