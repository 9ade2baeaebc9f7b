/** The values of one label, by CPU. */

import { labelValues } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Timeline } from '../../api/types';
import { visible } from '../../model/format';
import { narrow } from '../../model/selector';
import { Columns, Pick } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { Loaded } from '../../parts/states';
import { change, scopeOf, usePlace } from '../../place';
import { CPU_COLUMNS, CpuCells, largestSeries, MAX_ROWS, Omitted, rowScope, type Whole } from './cpu';

const RANKINGS = {
  service_name: 'Services',
  pod: 'Pods',
  namespace: 'Namespaces',
  node: 'Nodes',
  process: 'Processes',
  task: 'Threads',
};

/** `values` also has those that never ran. */
async function load(
  { by, step, ...scope }: ReturnType<typeof rowScope> & { by: string },
  signal: AbortSignal,
) {
  const [ranking, values] = await Promise.all([
    largestSeries({ ...scope, step }, by, signal),
    labelValues(by, scope, signal),
  ]);
  return { ranking, values };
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

interface RowsProps {
  ranking: Timeline;
  values: string[];
  whole: Whole;
  by: string;
  title: string;
}

function Rows({ ranking, values, whole, by, title }: RowsProps) {
  const scope = scopeOf(usePlace());
  const running = new Map(
    [...ranking.series].sort((a, b) => b.total - a.total).map((it) => [it.labels[by] ?? '', it]),
  );
  const names = [...new Set([...running.keys(), ...values])];
  return (
    <>
      <table class="ranking" aria-label={title}>
        <Columns titles={[by, ...CPU_COLUMNS, 'Also']} />
        <tbody>
          {names.slice(0, MAX_ROWS).map((name) => {
            const own = { ...scope, query: narrow(scope.query, { [by]: name }) };
            const series = running.get(name);
            return (
              <tr key={name}>
                <th scope="row">
                  <Link to={{ ...own, view: 'flame' }}>{name ? visible(name) : <em>without {by}</em>}</Link>
                </th>
                <CpuCells timeline={ranking} series={series} total={series?.total ?? 0} whole={whole} />
                <td class="links">
                  <Link to={{ ...own, view: 'flame', type: 'off_cpu', group_by: 'task,wait' }}>Waits</Link>
                  {by !== 'task' && <Link to={{ ...own, by: 'task' }}>Threads</Link>}
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
      <Omitted count={names.length - MAX_ROWS} />
    </>
  );
}
