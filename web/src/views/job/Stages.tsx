/** A Spark job's table: each stage, with how long its tasks took. */

import type { Scope } from '../../api/client';
import type { Finding, Job } from '../../api/types';
import { visible } from '../../model/format';
import { ownThreads } from '../../model/jobs';
import { narrow } from '../../model/selector';
import { TimeBar } from '../../parts/bars';
import { AmountCell, Table } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { graphOf } from './links';
import { AllocationCell, SkewLink } from './Vertices';

const TITLES = [
  'Stage',
  'Where the time goes',
  '#Task time',
  '#Allocation',
  '#Tasks',
  '#Median',
  '#Longest',
  'Skew',
];

export function hasStages({ vertices }: Job): boolean {
  return (
    vertices.length === 1 &&
    vertices.some(({ operators }) => operators.some((it) => it.skew?.tasks !== undefined))
  );
}

export function Stages({ job, scope, suspect }: { job: Job; scope: Scope; suspect?: Finding | null }) {
  return (
    <>
      <Table class="stages cards" label="Stages" titles={TITLES}>
        <tbody>
          {job.vertices.flatMap(({ operators }) =>
            operators.map((stage) => {
              const { operator, description, call_site, time, skew } = stage;
              const own = { ...scope, query: narrow(ownThreads(scope.query), { operator }) };
              return (
                <tr key={operator} class={operator === suspect?.operator ? 'suspect' : undefined}>
                  <th scope="row">
                    <Link to={graphOf(own, time)}>
                      {operator === null ? <em>not tied to a stage</em> : visible(operator)}
                    </Link>
                    <small class="line">
                      {visible([description, call_site].filter(Boolean).join(' · '))}
                    </small>
                  </th>
                  <td class="wide">
                    <TimeBar time={time} />
                  </td>
                  <AmountCell value={time.total} />
                  <AllocationCell part={stage} scope={own} />
                  <AmountCell value={skew?.tasks} unit="count" />
                  <AmountCell value={skew?.median} />
                  <AmountCell value={skew?.longest} />
                  <td class="links">
                    <SkewLink part={stage} scope={own} />
                    {skew?.running && <small>still running</small>}
                  </td>
                </tr>
              );
            }),
          )}
        </tbody>
      </Table>
      <p class="quiet">
        Skew is the longest task over the mean. A stage has none until one of its tasks has ended.
      </p>
    </>
  );
}
