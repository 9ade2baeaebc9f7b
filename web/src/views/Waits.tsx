/** What threads wait for: whose lock, which peer, how often and for how long each time. */

import { get, type Scope, totals } from '../api/client';
import { useAnswer } from '../api/hooks';
import type { Labels, WaitGroup } from '../api/types';
import { ACTIVITIES, activityOf } from '../model/activity';
import { level, visible } from '../model/format';
import { rangeParams } from '../model/range';
import { hasRate, rate } from '../model/rates';
import { and, narrow, titleOf } from '../model/selector';
import { AmountCell, Table } from '../parts/controls';
import { Link } from '../parts/Link';
import { ScopeBar } from '../parts/ScopeBar';
import { Loaded } from '../parts/states';
import { scopeOf, usePlace } from '../place';

const MAX_ROWS = 30;

interface Kind {
  title: string;
  /** The heading of its second column. */
  cause: string;
  labels: string[];
  /** The label that its waits have. Without one, they have neither of the others'. */
  known?: 'held_by' | 'peer';
}

const KINDS: Kind[] = [
  { title: 'Locks', cause: 'Held by', labels: ['task', 'held_by', 'lock'], known: 'held_by' },
  { title: 'Peers', cause: 'Peer', labels: ['task', 'peer'], known: 'peer' },
  { title: 'Other waits', cause: 'Waits for', labels: ['task', 'wait'] },
];

function ofKind(query: string | undefined, { known }: Kind): string | undefined {
  if (known) return and(query, { name: known, operator: '!=', value: '' });
  return ['held_by', 'peer'].reduce((all, name) => and(all, { name, operator: '=', value: '' }), query);
}

/** The time is the off-CPU graph's, which also has the waits that have yet to end. */
async function load({ kind, ...scope }: Scope & { kind: Kind }, signal: AbortSignal) {
  const params = {
    ...scope,
    query: ofKind(scope.query, kind),
    group_by: kind.labels.join(),
    helpers: 'active',
  };
  const time = await totals({ ...params, type: 'off_cpu', limit: String(MAX_ROWS) }, signal);
  const { groups } = await get<{ groups: WaitGroup[] }>(
    'waits',
    { ...params, ...rangeParams(time.asked) },
    signal,
  );
  const key = (labels: Labels) => JSON.stringify(kind.labels.map((name) => labels[name] ?? ''));
  const counts = new Map(groups.map((it) => [key(it.labels), it]));
  return [...time.series]
    .sort((a, b) => b.total - a.total)
    .map((it) => ({ time: it, key: key(it.labels), waits: counts.get(key(it.labels)), covered: time }));
}

export function Waits() {
  const title = titleOf(usePlace().query);
  return (
    <>
      <ScopeBar />
      {title && <h2>{visible(title)}</h2>}
      {KINDS.map((kind) => (
        <Section key={kind.title} kind={kind} />
      ))}
      <p class="quiet">
        Each table has the {MAX_ROWS} rows with the most time. A wait is counted once it ends, and waiting for
        a CPU is not counted.
      </p>
    </>
  );
}

function Section({ kind }: { kind: Kind }) {
  const scope = scopeOf(usePlace());
  const titles = [
    'Thread',
    kind.cause,
    '#Time',
    '#Threads',
    '#Waits',
    '#Median',
    '#99%',
    '#Longest',
    'Stacks',
  ];
  return (
    <section>
      <h2>{kind.title}</h2>
      <Loaded answer={useAnswer(load, { ...scope, kind })}>
        {(rows) =>
          rows.length === 0 ? (
            <p class="quiet">There are none.</p>
          ) : (
            <Table class="waits cards" label={kind.title} titles={titles}>
              <tbody>
                {rows.map(({ key, time: { labels, total }, waits, covered }) => {
                  const own = Object.fromEntries(kind.labels.map((name) => [name, labels[name] ?? '']));
                  const graph = { ...scope, view: 'flame', query: narrow(ofKind(scope.query, kind), own) };
                  return (
                    <tr key={key}>
                      <th scope="row">{labels.task ? visible(labels.task) : <em>without task</em>}</th>
                      <td>
                        <Cause kind={kind} labels={labels} scope={scope} />
                      </td>
                      <AmountCell value={total} />
                      <td class="number">{hasRate(covered) ? level(rate(total, covered)) : '–'}</td>
                      <AmountCell value={waits?.count} unit="count" />
                      <AmountCell value={waits?.p50} />
                      <AmountCell value={waits?.p99} />
                      <AmountCell value={waits?.longest} />
                      <td class="links">
                        <Link to={{ ...graph, type: 'off_cpu' }}>Waiter</Link>
                        {kind.known === 'held_by' && <Link to={{ ...graph, type: 'blocker' }}>Holder</Link>}
                      </td>
                    </tr>
                  );
                })}
              </tbody>
            </Table>
          )
        }
      </Loaded>
    </section>
  );
}

function Cause({ kind: { known }, labels, scope }: { kind: Kind; labels: Labels; scope: Scope }) {
  const { peer = '', held_by = '', lock = '' } = labels;
  if (known === 'peer') {
    const to = {
      ...scope,
      view: 'flame',
      type: 'off_cpu',
      group_by: 'service_name,task',
      query: narrow(undefined, { peer }),
    };
    return (
      <Link to={to} title="All who wait for this peer, in any service">
        {visible(peer)}
      </Link>
    );
  }
  if (known === undefined) {
    const activity = activityOf(labels);
    return (
      <>
        <i class={`is-${activity}`} /> {ACTIVITIES[activity]}
      </>
    );
  }
  return (
    <>
      {visible(held_by)} <small class="line">{visible(lock)}</small>
    </>
  );
}
