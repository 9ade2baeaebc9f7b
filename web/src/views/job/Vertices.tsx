/** A job's table: each vertex, its chained operators, and on request its subtasks. */

import type { ComponentChildren } from 'preact';
import type { Scope } from '../../api/client';
import type { Finding, Job, Parallel, Time, Vertex } from '../../api/types';
import { amount, counted, visible, wholePercent } from '../../model/format';
import { helperThreads, ofVertex, ownThreads, vertexTitle } from '../../model/jobs';
import { and, narrow } from '../../model/selector';
import { TimeBar } from '../../parts/bars';
import { Table } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { change, type Place, usePlace } from '../../place';
import { extremesOf, graphOf } from './links';

/** From this ratio on, skew is pointed out. */
const UNEVEN = 1.25;
/** Helpers with less of their vertex's time get no row. */
const NOTABLE = 0.01;

interface Props {
  job: Job;
  helpers?: Job;
  scope: Scope;
  suspect?: Finding | null;
}

export function Vertices({ job, helpers, scope, suspect }: Props) {
  const isSuspect = (vertex: Vertex) =>
    vertex.vertex === suspect?.vertex && vertex.vertex_id === suspect.vertex_id;
  return (
    <>
      <Table
        class="vertices cards"
        label="Vertices"
        titles={['Vertex and operators', 'Where the time goes', '#Busy', '#CPU time', '#Allocation', 'Skew']}
      >
        {[...job.vertices.filter(isSuspect), ...job.vertices.filter((it) => !isSuspect(it))].map((vertex) => (
          <VertexRows
            key={vertex.vertex_id ?? vertex.vertex}
            vertex={vertex}
            helpers={
              helpers?.vertices.find((it) => it.vertex === vertex.vertex && it.vertex_id === vertex.vertex_id)
                ?.time
            }
            scope={{ ...scope, query: ofVertex(scope.query, vertex) }}
            isSuspect={isSuspect(vertex)}
          />
        ))}
      </Table>
      <p class="quiet">
        An operator’s shares are of its vertex’s time. Busy is all but idle and back-pressured. Skew is the
        busiest subtask’s busy time over the mean.
      </p>
    </>
  );
}

function VertexRows({
  vertex,
  helpers,
  scope,
  isSuspect,
}: {
  vertex: Vertex;
  helpers?: Time;
  scope: Scope;
  isSuspect: boolean;
}) {
  const { open } = usePlace();
  const [key, whole] = [vertex.vertex_id ?? vertexTitle(vertex), vertex.time.total];
  const own = { ...scope, query: ownThreads(scope.query) };
  const part = (labels: Record<string, string | null>) => ({ ...own, query: narrow(own.query, labels) });
  // Without a vertex, only its operators set this time apart from that of the other threads.
  const isChain = (vertex.vertex ?? vertex.vertex_id) !== null;
  const isLoose = !isChain && vertex.operators.every((it) => it.operator !== null);
  const all = isLoose
    ? { ...own, query: and(own.query, { name: 'operator', operator: '!=', value: '' }) }
    : own;
  const operators =
    vertex.operators.length === 1 && [null, vertex.vertex].includes(vertex.operators[0]?.operator ?? null)
      ? []
      : [...vertex.operators].sort((a, b) => Number(a.operator === null) - Number(b.operator === null));
  return (
    <tbody class={isSuspect && isChain ? 'suspect' : undefined}>
      <Row
        kind="vertex"
        name={visible(vertexTitle(vertex))}
        to={graphOf(all, vertex.time)}
        time={vertex.time}
        whole={whole}
        allocation={<AllocationCell part={vertex} scope={all} />}
      >
        <SkewLink part={vertex} scope={all} />
        {vertex.subtasks.length > 1 && (
          <button
            class="plain"
            aria-expanded={open === key}
            onClick={() => change({ open: open === key ? undefined : key })}
          >
            {counted(vertex.subtasks.length, 'subtask')}
          </button>
        )}
      </Row>
      {operators.map((operator) => {
        const scope = part({ operator: operator.operator });
        const name =
          operator.operator === null ? <em>not tied to an operator</em> : visible(operator.operator);
        return (
          <Row
            key={operator.operator ?? ''}
            kind="part"
            name={name}
            description={operator.description}
            to={graphOf(scope, operator.time)}
            time={operator.time}
            allocation={<AllocationCell part={operator} scope={scope} />}
            whole={whole}
          >
            {operator.time.busy >= NOTABLE * whole && <SkewLink part={operator} scope={scope} />}
          </Row>
        );
      })}
      {helpers && helpers.total >= NOTABLE * whole && (
        <Row
          kind="part"
          name={<em>helper threads, beside the vertex’s own</em>}
          to={{
            ...scope,
            view: 'flame',
            type: 'full',
            group_by: 'task',
            query: and(helperThreads(scope.query), { name: 'wait', operator: '!=', value: 'idle' }),
          }}
          time={helpers}
          whole={whole}
        />
      )}
      {open === key &&
        vertex.subtasks.map(({ subtask, time }) => (
          <Row
            key={`subtask ${subtask}`}
            kind="part subtask"
            name={`Subtask ${visible(subtask)}`}
            to={graphOf(part({ subtask }), time)}
            time={time}
            whole={time.total}
          />
        ))}
    </tbody>
  );
}

interface RowProps {
  kind: string;
  name: ComponentChildren;
  description?: string;
  to: Place;
  time: Time;
  whole: number;
  allocation?: ComponentChildren;
  children?: ComponentChildren;
}

function Row({ kind, name, description, to, time, whole, allocation = <td />, children }: RowProps) {
  return (
    <tr class={kind}>
      <th scope="row">
        <Link to={to}>{name}</Link>
        {description && <div class="quiet">{visible(description)}</div>}
      </th>
      <td class="wide">
        <TimeBar time={time} whole={whole} />
      </td>
      <td class="number">{wholePercent(time.busy, whole)}</td>
      <td class="number">{amount(time.states.running ?? 0)}</td>
      {allocation}
      <td class="links">{children}</td>
    </tr>
  );
}

export function AllocationCell({ part: { allocation }, scope }: { part: Parallel; scope: Scope }) {
  return (
    <td class="number">
      {allocation && (
        <Link to={{ ...scope, view: 'flame', type: 'alloc' }}>
          {amount(allocation.bytes_per_second, 'bytes')}/s
        </Link>
      )}
    </td>
  );
}

export function SkewLink({ part, scope }: { part: Parallel; scope: Scope }) {
  if (!part.skew) return null;
  const { ratio, subtask, tasks, median = 0, longest = 0 } = part.skew;
  const isStage = tasks !== undefined;
  const to = isStage ? undefined : extremesOf(scope, part);
  return (
    <>
      <span
        class={ratio >= UNEVEN ? 'warn-text' : undefined}
        title={
          isStage
            ? `${counted(tasks, 'task')}: the median took ${amount(median)}, and the longest ${amount(longest)}`
            : `Subtask ${visible(subtask ?? '')} is the busiest`
        }
      >
        {ratio.toFixed(2)}×
      </span>
      {isStage && subtask !== null && (
        <Link to={{ ...scope, view: 'flame', type: 'full', query: narrow(scope.query, { subtask }) }}>
          Partition {visible(subtask)}
        </Link>
      )}
      {to && (
        <Link to={to} title="The busiest subtask against the least busy">
          Compare
        </Link>
      )}
    </>
  );
}
