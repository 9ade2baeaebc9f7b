/** The graph's total over time. Dragging across it picks a range. */

import { useCallback, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { get, type Params, pinned } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Asked, Timeline, Totalled } from '../../api/types';
import { type Activity, activityOf, ORDER } from '../../model/activity';
import { amount, level } from '../../model/format';
import { rangeParams, toWholeWindows } from '../../model/range';
import { rates, steps } from '../../model/rates';
import { ActivityLegend } from '../../parts/bars';
import { Loaded } from '../../parts/states';
import { type Chart, LEVEL, levels, useChart } from '../../parts/useChart';
import { change, usePlace } from '../../place';
import { isUtc, onTheClock, period, zoneAt } from '../../model/time';
import { workersOf } from '../../model/types';

const MIN_DRAG_PIXELS = 4;
const DAY = 86_400_000;
/** The steps of an axis of bytes, which are round in KiB and MiB. */
const BINARY = Array.from({ length: 60 }, (_, power) => 2 ** power);

interface Plot {
  timeline: Timeline;
  /** Each layer's rates include those of the layers before it. */
  layers: { activity: Activity; tops: number[] }[];
}

async function load(params: Params, signal: AbortSignal): Promise<Plot> {
  const timeline = await get<Timeline>('timeline', params, signal);
  const ranks = timeline.series.map(({ labels }) =>
    params.group_by ? ORDER.indexOf(activityOf(labels)) : 0,
  );
  const layers = ORDER.flatMap((activity, rank) => {
    if (!ranks.includes(rank)) return [];
    return [
      {
        activity,
        tops: rates(
          timeline,
          timeline.series.filter((_, index) => (ranks[index] ?? 0) <= rank),
        ),
      },
    ];
  });
  return { timeline, layers };
}

export function TimelineChart({ covered }: { covered: Totalled & Asked }) {
  const { query, type = 'on_cpu', focus } = usePlace();
  const hasWaits = type === 'off_cpu' || type === 'full';
  const answer = useAnswer(load, {
    query,
    type,
    group_by: hasWaits ? 'state,wait' : undefined,
    ...pinned(covered),
  });
  const unit =
    workersOf(type) ??
    (covered.average ? 'on average' : covered.unit === 'nanoseconds' ? 'threads' : 'a second');
  return (
    <div class="timeline">
      <Loaded answer={answer}>
        {(plot) => <Drawn plot={plot} unit={unit} hasLegend={hasWaits} isOfMore={focus !== undefined} />}
      </Loaded>
    </div>
  );
}

function Drawn({
  plot,
  unit,
  hasLegend,
  isOfMore,
}: {
  plot: Plot;
  unit: string;
  hasLegend: boolean;
  isOfMore: boolean;
}) {
  const [pointed, setPointed] = useState<number>();
  const element = useChart(useCallback((colour) => chartOf(plot, colour, setPointed), [plot]));
  const step = pointed === undefined ? undefined : steps(plot.timeline).findIndex((it) => pointed < it.until);
  const [range, value] = [steps(plot.timeline)[step ?? -1], plot.layers.at(-1)?.tops[step ?? -1]];
  return (
    <>
      <div class="timeline-head">
        <span class="quiet">
          {range && value !== undefined
            ? `${period(range.from, range.until)}: ${written(value, plot.timeline)} ${unit}`
            : `${plot.timeline.unit === 'nanoseconds' ? 'Average' : 'Amount'} ${unit} over time, in ${zoneAt(plot.timeline.until)}. Drag across it to pick a range.`}
          {isOfMore && ' It is of all stacks, whatever the focus.'}
        </span>
        {hasLegend && <ActivityLegend shown={plot.layers.map((it) => it.activity)} />}
      </div>
      <div ref={element} class="timeline-chart" role="img" aria-label="Timeline" />
    </>
  );
}

function written(value: number, { unit }: Timeline): string {
  return unit === 'nanoseconds' ? level(value) : amount(value, unit);
}

function tick(time: number, step: number, length: number): string {
  return onTheClock(time).slice(length > DAY ? 5 : 11, step < 60_000 ? 19 : 16);
}

function chartOf(
  { timeline, layers }: Plot,
  colour: (name: string) => string,
  onPoint: (time?: number) => void,
): Chart {
  const topFirst = [...layers].reverse();
  const axis = {
    stroke: colour('quiet'),
    font: '11px system-ui',
    grid: { stroke: colour('line'), width: 1 },
    ticks: { show: false },
    gap: 3,
  };
  const pick = (chart: uPlot) => {
    const { left, width } = chart.select;
    const dragged = { from: chart.posToVal(left, 'x'), until: chart.posToVal(left + width, 'x') };
    if (width >= MIN_DRAG_PIXELS) change(rangeParams(toWholeWindows(dragged)));
    chart.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
  };
  return {
    data: [
      [...steps(timeline).map((it) => it.from), timeline.until],
      ...topFirst.map((it) => levels(it.tops)),
    ],
    options: {
      ms: 1,
      padding: [6, 24, 0, 0],
      tzDate: (time) => (isUtc.value ? uPlot.tzDate(new Date(time), 'Etc/UTC') : new Date(time)),
      cursor: { y: false, points: { show: false }, drag: { setScale: false } },
      scales: { y: { range: (_, __, most) => [0, most * 1.05 || 1] } },
      axes: [
        {
          ...axis,
          size: 22,
          gap: 7,
          space: 90,
          values: (_, times, __, ___, step) =>
            times.map((it) => tick(it, step, timeline.until - timeline.from)),
        },
        {
          ...axis,
          size: 64,
          space: 18,
          ...(timeline.unit === 'bytes' && { incrs: BINARY }),
          values: (_, values) => values.map((it) => written(it, timeline)),
        },
      ],
      series: [{}, ...topFirst.map((it) => ({ ...LEVEL, width: 0, fill: colour(it.activity) }))],
      hooks: {
        setSelect: [pick],
        setCursor: [
          (chart) =>
            onPoint((chart.cursor.left ?? -1) < 0 ? undefined : chart.posToVal(chart.cursor.left ?? 0, 'x')),
        ],
      },
    },
  };
}
