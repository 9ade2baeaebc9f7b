/** The CPU columns that the overview's tables share. */

import { get, type Scope, pinned } from '../../api/client';
import type { Asked, Covered, Series, Timeline } from '../../api/types';
import { amount, counted, level, percent } from '../../model/format';
import { length } from '../../model/range';
import { hasRate, rate, stepFor } from '../../model/rates';
import { Sparkline } from '../../parts/Sparkline';

export const MAX_ROWS = 50;
export const CPU_COLUMNS = ['#Cores', '#CPU time', '#Share', 'CPU over time'];
const SPARKLINE_STEPS = 60;

/** All the CPU time that the selector matches. */
export type Whole = Timeline & Asked;

/** The windows that the whole was counted in. */
export function rowScope(query: string | undefined, whole: Whole): Scope & { step: string } {
  return { query, ...pinned(whole), step: `${stepFor(length(whole), SPARKLINE_STEPS)}ms` };
}

/** One more than there are rows, as the series without the labels may get none. */
export function largestSeries(scope: ReturnType<typeof rowScope>, group_by: string, signal: AbortSignal) {
  return get<Timeline>('timeline', { ...scope, group_by, limit: String(MAX_ROWS + 1) }, signal);
}

interface Props {
  total: number;
  timeline: Timeline;
  series?: Series;
  /** The time for which the row's threads were there. */
  own: Covered;
  whole: Whole;
}

export function CpuCells({ total, timeline, series, own, whole }: Props) {
  return (
    <>
      <td class="number">{hasRate(own) ? level(rate(total, own)) : '–'}</td>
      <td class="number">{amount(total)}</td>
      <td class="number">{percent(total, whole.total)}</td>
      <td class="wide">
        {series && hasRate(own) && <Sparkline timeline={timeline} series={series} covered={whole} />}
      </td>
    </>
  );
}

export function Omitted({ count }: { count: number }) {
  return count > 0 ? (
    <p class="quiet">{counted(count, 'more row')}, with less CPU. Narrow the selector to see them.</p>
  ) : null;
}
