/** The values of one label, by CPU. */

import { totals } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import { amount, visible } from '../../model/format';
import { narrow } from '../../model/selector';
import { Table, Pick } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { Loaded } from '../../parts/states';
import { change, scopeOf, usePlace } from '../../place';
import { CPU_COLUMNS, CpuCells, largestSeries, MAX_ROWS, Omitted, rowScope, type Whole } from './cpu';
import { hasRate, ownTime, rate } from '../../model/rates';
import { Ended } from '../../parts/Coverage';

const RANKINGS = {
  service_name: 'Services',
  pod: 'Pods',
  namespace: 'Namespaces',
  node: 'Nodes',
  process: 'Processes',
  task: 'Threads',
};

/** A thread has time in every window in which it exists, so `present` also has those that never ran, and when they were there. */
async function load(
  { by, step, ...scope }: ReturnType<typeof rowScope> & { by: string },
  signal: AbortSignal,
) {
  const sums = async (type: string) => {
    const { series } = await totals({ ...scope, type, group_by: by }, signal);
    return new Map(series.map((it) => [it.labels[by] ?? '', it]));
  };
  const [ranking, present, alloc, faults] = await Promise.all([
    largestSeries({ ...scope, step }, by, signal),
    sums('full'),
    sums('alloc'),
    sums('faults'),
  ]);
  return { ranking, present, memory: { alloc, faults } };
}

export function Ranking({ whole }: { whole: Whole }) {
  const { query, by = 'service_name' } = usePlace();
  const answer = useAnswer(load, { ...rowScope(query, whole), by });
  const title = Object.entries(RANKINGS).find(([label]) => label === by)?.[1] ?? by;
  return (
    <section>
      <div class="heading">
        <h2>{title}</h2>
        <Pick
          label="Rank"
          value={by}
          choices={Object.entries(RANKINGS)}
          onPick={(label) => change({ by: label })}
        />
      </div>
      <Loaded answer={answer}>{(data) => <Rows {...data} whole={whole} by={by} title={title} />}</Loaded>
    </section>
  );
}

interface RowsProps extends Awaited<ReturnType<typeof load>> {
  whole: Whole;
  by: string;
  title: string;
}

function Rows({ ranking, present, memory, whole, by, title }: RowsProps) {
  const scope = scopeOf(usePlace());
  const running = new Map(
    [...ranking.series].sort((a, b) => b.total - a.total).map((it) => [it.labels[by] ?? '', it]),
  );
  const names = [...new Set([...running.keys(), ...present.keys()])];
  if (names.length === 0) return <p class="quiet">None has CPU time or waits.</p>;
  return (
    <>
      <Table
        class="ranking services cards"
        label={title}
        titles={[by, ...CPU_COLUMNS, '#Allocation', '#Faults', 'Also']}
      >
        <tbody>
          {names.slice(0, MAX_ROWS).map((name) => {
            const own = { ...scope, query: narrow(scope.query, { [by]: name }) };
            const series = running.get(name);
            const time = ownTime(present.get(name) ?? series ?? whole, whole);
            const bytes = (type: keyof typeof memory) => {
              const total = memory[type].get(name)?.total;
              const text =
                total &&
                (hasRate(time) ? `${amount(rate(total, time, 'bytes'), 'bytes')}/s` : amount(total, 'bytes'));
              return (
                <td class="number">{text && <Link to={{ ...own, view: 'flame', type }}>{text}</Link>}</td>
              );
            };
            return (
              <tr key={name}>
                <th scope="row">
                  <Link to={{ ...own, view: 'flame' }}>{name ? visible(name) : <em>without {by}</em>}</Link>
                  <Ended own={time} asked={whole} />
                </th>
                <CpuCells
                  timeline={ranking}
                  series={series}
                  total={series?.total ?? 0}
                  own={time}
                  whole={whole}
                />
                {bytes('alloc')}
                {bytes('faults')}
                <td class="links">
                  <Link to={{ ...own, view: 'waits' }}>Waits</Link>
                  {by !== 'task' && <Link to={{ ...own, by: 'task' }}>Threads</Link>}
                </td>
              </tr>
            );
          })}
        </tbody>
      </Table>
      <Omitted count={names.length - MAX_ROWS} />
    </>
  );
}
