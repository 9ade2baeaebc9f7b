import { useCallback } from 'preact/hooks';
import type { Covered, Series, Timeline } from '../api/types';
import { level } from '../model/format';
import { rates, steps } from '../model/rates';
import { type Chart, LEVEL, levels, useChart } from './useChart';

/** The cores of one of a timeline's series over `covered`, from 0 to its own peak. */
export function Sparkline({
  timeline,
  series,
  covered,
}: {
  timeline: Timeline;
  series: Series;
  covered: Covered;
}) {
  const make = useCallback(
    (colour: (name: string) => string): Chart => ({
      data: [[...steps(timeline).map((it) => it.from), timeline.until], levels(rates(timeline, [series]))],
      options: {
        padding: [2, 0, 1, 0],
        cursor: { show: false },
        axes: [{ show: false }, { show: false }],
        scales: {
          x: { time: false, range: [covered.from, covered.until] },
          y: { range: (_, __, most) => [0, most || 1] },
        },
        series: [{}, { ...LEVEL, stroke: colour('running'), fill: colour('spark'), width: 1.5 }],
      },
    }),
    [timeline, series, covered],
  );
  const text = `CPU over time, with a peak of ${level(Math.max(...rates(timeline, [series])))} cores`;
  return <div ref={useChart(make)} class="sparkline" role="img" aria-label={text} title={text} />;
}
