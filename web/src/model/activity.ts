/** What a thread can be doing: running, or one of the values of `wait`. */

import type { Time } from '../api/types';

/** In the order of the bars: first what counts as busy. */
export const ACTIVITIES = {
  running: 'running',
  cpu: 'waiting for a CPU',
  throttled: 'throttled',
  lock: 'lock',
  condition: 'condition',
  network: 'network',
  disk: 'disk',
  pipe: 'pipe',
  timer: 'timer',
  gc: 'GC pause',
  checkpoint: 'checkpoint',
  state: 'state',
  async: 'async queue',
  shuffle: 'shuffle fetch',
  spill: 'spill',
  python: 'Python worker',
  other: 'other wait',
  unknown: 'unknown',
  backpressure: 'back-pressured',
  mailbox: 'idle or back-pressured',
  idle: 'idle',
} as const;

export type Activity = keyof typeof ACTIVITIES;

export interface Slice {
  activity: Activity;
  value: number;
}

export const ORDER = Object.keys(ACTIVITIES) as Activity[];

function ofWait(wait: string): Activity {
  return ORDER.find((activity) => activity === wait) ?? 'other';
}

/** Follows the server's rule for a series without `wait`. */
export function activityOf({ state, wait }: Partial<Record<string, string>>): Activity {
  if (state === 'running') return 'running';
  return wait ? ofWait(wait) : state === 'runnable' ? 'cpu' : 'unknown';
}

function timeIn(time: Time, activity: Activity): number {
  if (activity === 'running') return time.states.running ?? 0;
  const waits = Object.entries(time.waits).filter(([wait]) => ofWait(wait) === activity);
  return waits.reduce((sum, [, value = 0]) => sum + value, 0);
}

/** They add up to the total. */
export function slices(time: Time): Slice[] {
  return ORDER.map((activity) => ({ activity, value: timeIn(time, activity) })).filter((it) => it.value > 0);
}

/** The first of the largest. */
export function largest<T>(items: readonly T[], size: (item: T) => number): T | undefined {
  return items.reduce<T | undefined>(
    (best, it) => (best === undefined || size(it) > size(best) ? it : best),
    undefined,
  );
}
