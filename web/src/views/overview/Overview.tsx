/** Jobs and services, ranked by CPU. */

import { get, labelNames, type Scope, totals } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Operators } from '../../api/types';
import { ownThreads } from '../../model/jobs';
import { Coverage, endsNow, CountingNotice } from '../../parts/Coverage';
import { ScopeBar } from '../../parts/ScopeBar';
import { AgentCommand, Empty, Loaded } from '../../parts/states';
import { scopeOf, usePlace } from '../../place';
import { largestSeries, rowScope } from './cpu';
import { JobRanking } from './JobRanking';
import { Ranking } from './Ranking';
import { Incidents } from './Incidents';
import { Uploads } from './Uploads';

/** Gives `null` if nothing matches, on a CPU or off it. */
async function load(scope: Scope, signal: AbortSignal) {
  const whole = await totals(scope, signal);
  if (whole.total === 0 && (await labelNames(scope, signal)).length === 0) return null;
  const { step, ...same } = rowScope(scope.query, whole);
  const [jobCpu, { jobs }] = await Promise.all([
    largestSeries({ ...same, step }, 'job,job_id', signal),
    get<Operators>('operators', { ...same, query: ownThreads(scope.query) }, signal),
  ]);
  return { whole, jobCpu, jobs, judged: same };
}

const whileEmpty = (data: unknown) => (data === null ? 5000 : undefined);

export function Overview() {
  const place = usePlace();
  const answer = useAnswer(load, scopeOf(place), whileEmpty);
  return (
    <>
      <ScopeBar />
      <Loaded answer={answer}>
        {(data) =>
          data === null ? (
            <Empty title="No samples">
              <p>
                {place.query
                  ? 'Nothing matches in this range. Widen the selector or the range'
                  : 'Nothing has arrived for this range. Widen it'}
                , or start an agent:
              </p>
              <AgentCommand />
            </Empty>
          ) : (
            <>
              {data.whole.total > 0 && (
                <p class="quiet">
                  <Coverage covered={data.whole} isLive={endsNow(place)} />. Each row is averaged over its own
                  time.
                </p>
              )}
              <CountingNotice answer={data.whole} />
              <Incidents whole={data.whole} />
              {data.jobs.length > 0 && <JobRanking {...data} />}
              <Ranking whole={data.whole} />
              <Uploads whole={data.whole} />
            </>
          )
        }
      </Loaded>
    </>
  );
}
