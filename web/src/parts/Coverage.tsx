import type { Covered } from '../api/types';
import { period, span } from '../model/format';

/** Longer than a window and its way to the server. */
const STALE = 2 * 60_000;

/** The range that the figures really cover. `isLive` says that the range asked for ends now. */
export function Coverage({ covered: { from, until }, isLive }: { covered: Covered; isLive: boolean }) {
  const age = Date.now() - until;
  return (
    <span
      class="coverage"
      title="From the first window that was counted to the last. It can be wider or narrower than the range asked for."
    >
      {period(from, until)} ({span(until - from)})
      {isLive && age > STALE && <strong class="warn-text"> Nothing for the last {span(age)}.</strong>}
    </span>
  );
}

export function endsNow({ until }: { until?: string }): boolean {
  return (until ?? 'now') === 'now';
}
