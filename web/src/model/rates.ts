/** Turns totals into rates. Of thread time, the rate is the average number of cores or threads. */

import type { Covered, Series, Timeline } from '../api/types';

/** An average of snapshots has none, and neither has an upload that did not say how long it took. */
export function hasRate({ average, no_duration }: Covered): boolean {
  return !average && !no_duration;
}

/** For time, seconds a second. For any other unit, that unit a second. A total without a rate stays as it is. */
export function rate(total: number, covered: Covered, unit = 'nanoseconds'): number {
  const { from, until, duration = until - from } = covered;
  if (!hasRate(covered)) return total;
  return duration > 0 ? total / (duration * (unit === 'nanoseconds' ? 1e6 : 1e-3)) : 0;
}

/** The time over which a part of an answer is averaged: from its own first window to its last. */
export function ownTime(part: Covered, whole: Covered): Covered {
  const { from, until, no_duration } = part;
  // Only the whole knows whether the clock went back.
  return {
    from,
    until,
    no_duration,
    duration: from === whole.from && until === whole.until ? whole.duration : undefined,
  };
}

/** The timeline's steps, cut to the range that it covers, so that a half-filled step does not look like a dip. */
export function steps({ from, until, step, series }: Timeline): (Covered & { start: number })[] {
  const anchor = series.find((one) => one.points.length > 0)?.points[0]?.time;
  if (anchor === undefined) return [];
  const first = anchor + Math.floor((from - anchor) / step) * step;
  return Array.from({ length: Math.ceil((until - first) / step) }, (_, index) => {
    const start = first + index * step;
    return { start, from: Math.max(start, from), until: Math.min(start + step, until) };
  });
}

/** The summed rate of some of the timeline's series, in each of its `steps`. */
export function rates(timeline: Timeline, series: Series[]): number[] {
  const sums = new Map<number, number>();
  for (const { time, value, duration = timeline.step } of series.flatMap((one) => one.points)) {
    sums.set(time, (sums.get(time) ?? 0) + value * (timeline.step / duration));
  }
  const { average, unit } = timeline;
  return steps(timeline).map((step) => rate(sums.get(step.start) ?? 0, { ...step, average }, unit));
}

/** The shortest step that gives at most `most`. Beyond a minute it is one that the server's rollups can serve. */
export function stepFor(length: number, most: number): number {
  const least = length / most;
  const unit = least <= 60_000 ? 10_000 : least <= 1_800_000 ? 300_000 : 3_600_000;
  return unit * Math.max(1, Math.ceil(least / unit));
}
