/** The range that figures are of, and how it differs from the one asked for. */

import { serverTime } from '../api/clock';
import type { Asked, Covered } from '../api/types';
import { amount, span } from '../model/format';
import { endedEarly, isWidened, settled } from '../model/range';
import { moment, period } from '../model/time';

/** Longer than a window and its way to the server. */
const STALE = 2 * 60_000;

/** The range that the figures really cover. `isLive` says that the range asked for ends now. */
export function Coverage({ covered, isLive }: { covered: Covered; isLive: boolean }) {
  const { from, until } = covered;
  // Such an upload has the shortest window that there is.
  if (until - from <= 1) return <span class="coverage">{moment(from)}</span>;
  const age = serverTime() - until;
  return (
    <span
      class="coverage"
      title="The range that the figures are of. It can be wider or narrower than the range asked for."
    >
      {period(from, until)} ({span(until - from)})
      {isLive && age > STALE && <strong class="warn-text"> Nothing for the last {span(age)}.</strong>}
    </span>
  );
}

/** Says when something ended, if the range that was asked for went on. */
export function Ended({ own, asked: { asked, now } }: { own: Covered; asked: Asked }) {
  const range = { ...asked, until: Math.min(asked.until, settled(now)) };
  if (own.no_duration) return <small class="line">uploaded without a duration</small>;
  return endedEarly(own, range) ? <small class="line warn-text">ended {moment(own.until)}</small> : null;
}

export function endsNow({ until }: { until?: string }): boolean {
  return (until ?? 'now') === 'now';
}

export function widening(subject: string, { from, until }: Covered): string {
  return `${subject} covers ${period(from, until)}, beyond the range asked for, because its data is stored in longer steps.`;
}

export function RangeNotice({ text }: { text: string }) {
  return text ? (
    <div class="notice slim verdict" role="note" aria-label="Range">
      <p>{text}</p>
    </div>
  ) : null;
}

export function leftOut(subject: string, nanoseconds = 0): string {
  return nanoseconds > 0
    ? `${subject} leaves out ${amount(nanoseconds)} of pushed time, which agents measured too. Select source="push" to see it.`
    : '';
}

/** Says nothing unless the answer counts notably more time than was asked for, or leaves pushed time out. */
export function CountingNotice({ answer }: { answer: Covered & Asked }) {
  const widened = isWidened(answer, answer.asked) ? widening('This', answer) : '';
  return <RangeNotice text={`${widened} ${leftOut('This', answer.pushed_left_out)}`.trim()} />;
}
