/** What a thread can be doing: running, or one of the values of `wait`. */

import type { Time } from '../api/types';

/** In the order of the bars: first what counts as busy. */
export const ACTIVITIES = {
  running: { name: 'running', phrase: 'running on a CPU' },
  cpu: { name: 'waiting for a CPU', phrase: 'waiting for a CPU' },
  throttled: { name: 'throttled', phrase: 'throttled by its CPU limit' },
  lock: { name: 'lock', phrase: 'blocked on a lock or a condition' },
  network: { name: 'network', phrase: 'blocked on the network' },
  disk: { name: 'disk', phrase: 'blocked on a disk' },
  pipe: { name: 'pipe', phrase: 'blocked on a pipe' },
  timer: { name: 'timer', phrase: 'sleeping on a timer' },
  gc: { name: 'GC pause', phrase: 'paused by the JVM' },
  other: { name: 'other wait', phrase: 'blocked in other waits' },
  unknown: { name: 'unknown', phrase: 'blocked for an unknown reason' },
  backpressure: { name: 'back-pressured', phrase: 'back-pressured' },
  mailbox: { name: 'idle or back-pressured', phrase: 'idle or back-pressured' },
  idle: { name: 'idle', phrase: 'idle' },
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

export function timeIn(time: Time, activity: Activity): number {
  if (activity === 'running') return time.states.running ?? 0;
  const waits = Object.entries(time.waits).filter(([wait]) => ofWait(wait) === activity);
  return waits.reduce((sum, [, value = 0]) => sum + value, 0);
}

/** They add up to the total. */
export function slices(time: Time): Slice[] {
  return ORDER.map((activity) => ({ activity, value: timeIn(time, activity) })).filter((it) => it.value > 0);
}

/** The largest part of the busy time. */
export function mainWork(time: Time): Slice | undefined {
  const work = slices(time).filter(({ activity }) => ORDER.indexOf(activity) < ORDER.indexOf('backpressure'));
  return largest(work, (slice) => slice.value);
}

/** The first of the largest. */
export function largest<T>(items: readonly T[], size: (item: T) => number): T | undefined {
  return items.reduce<T | undefined>(
    (best, it) => (best === undefined || size(it) > size(best) ? it : best),
    undefined,
  );
}
