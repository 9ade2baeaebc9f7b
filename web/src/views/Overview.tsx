/** Jobs and services, ranked by CPU. */

import { get, labelValues, pinned, type Scope } from '../api/client';
import { useAnswer } from '../api/hooks';
import type { Covered, Job, Operators, Series, Timeline } from '../api/types';
import { judge } from '../model/bottleneck';
import { amount, counted, level, percent, visible } from '../model/format';
import { canBeJudged, jobTitle, ofJob, ownThreads, vertexTitle } from '../model/jobs';
import { rate } from '../model/rates';
import { narrow } from '../model/selector';
import { Columns, Pick } from '../parts/controls';
import { Coverage, endsNow } from '../parts/Coverage';
import { Link } from '../parts/Link';
import { ScopeBar } from '../parts/ScopeBar';
import { Sparkline } from '../parts/Sparkline';
import { AgentCommand, Empty, Loaded } from '../parts/states';
import { change, scopeOf, usePlace } from '../place';

const RANKINGS = {
  service_name: 'Services',
  pod: 'Pods',
  namespace: 'Namespaces',
  node: 'Nodes',
  process: 'Processes',
  task: 'Threads',
};
const MAX_ROWS = 50;
const SPARKLINE_STEPS = 60;

async function load({ by, ...scope }: Scope & { by: string }, signal: AbortSignal) {
  const [all, values] = await Promise.all([
    get<Timeline>('timeline', scope, signal),
    labelValues(by, scope, signal),
  ]);
  // Every row is an average over the same range, so that the rows compare.
  const same = { ...scope, ...(all.total > 0 && pinned(all)) };
  const step = `${10 * Math.ceil((all.until - all.from) / SPARKLINE_STEPS / 10_000)}s`;
  const cpu = (group_by: string) => get<Timeline>('timeline', { ...same, step, group_by }, signal);
  const [ranking, jobCpu, { jobs }] = await Promise.all([
    cpu(by),
    cpu('job,job_id'),
    get<Operators>('operators', { ...same, query: ownThreads(scope.query) }, signal),
  ]);
  return { covered: all, values, ranking, jobCpu, jobs };
}

type Data = Awaited<ReturnType<typeof load>>;

const isEmpty = (data: Data) => data.ranking.total === 0 && data.values.length + data.jobs.length === 0;
const whileEmpty = (data: Data | undefined) => (data && isEmpty(data) ? 5000 : undefined);

export function Overview() {
  const place = usePlace();
  const by = place.by ?? 'service_name';
  const answer = useAnswer(load, { ...scopeOf(place), by }, whileEmpty);
  return (
    <>
      <ScopeBar />
      <Loaded answer={answer}>
        {(data) =>
          isEmpty(data) ? (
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
              <p class="quiet">
                Averages over <Coverage covered={data.covered} isLive={endsNow(place)} />
              </p>
              {data.jobs.length > 0 && <Jobs {...data} />}
              <Ranking {...data} by={by} />
            </>
          )
        }
      </Loaded>
    </>
  );
}

interface CpuProps {
  total: number;
  timeline: Timeline;
  series?: Series;
  covered: Covered;
}

function CpuCells({ total, timeline, series, covered }: CpuProps) {
  return (
    <>
      <td class="number">{level(rate(total, covered))}</td>
      <td class="number">{amount(total)}</td>
      <td class="number">{percent(total, timeline.total)}</td>
      <td>{series && <Sparkline timeline={timeline} series={series} covered={covered} />}</td>
    </>
  );
}

const CPU_COLUMNS = ['#Cores', '#CPU time', '#Share', 'CPU over time'];

function Jobs({ jobs, jobCpu, covered }: Data) {
  const scope = scopeOf(usePlace());
  const rows = jobs.map((job) => {
    const isOwn = ({ labels }: Series) =>
      labels.job === (job.job ?? '') && labels.job_id === (job.job_id ?? '');
    // The timeline's series without a job holds every other thread too.
    return { job, series: job.job === null && job.job_id === null ? undefined : jobCpu.series.find(isOwn) };
  });
  const cpu = ({ job, series }: (typeof rows)[number]) => series?.total ?? job.time.states.running ?? 0;
  rows.sort((a, b) => cpu(b) - cpu(a));
  return (
    <section>
      <h2>Jobs</h2>
      <table class="ranking" aria-label="Jobs">
        <Columns titles={['Job', ...CPU_COLUMNS, 'Likely bottleneck']} />
        <tbody>
          {rows.slice(0, MAX_ROWS).map((row) => (
            <tr key={JSON.stringify([row.job.job, row.job.job_id])}>
              <th scope="row">
                <Link to={{ ...scope, view: 'jobs', query: ofJob(scope.query, row.job) }}>
                  {visible(jobTitle(row.job))}
                </Link>{' '}
                <small>{visible(row.job.job_id ?? '')}</small>
              </th>
              <CpuCells timeline={jobCpu} series={row.series} total={cpu(row)} covered={covered} />
              <td>{canBeJudged(scope.query) && <Suspect job={row.job} />}</td>
            </tr>
          ))}
        </tbody>
      </table>
      <Omitted count={rows.length - MAX_ROWS} />
    </section>
  );
}

function Suspect({ job }: { job: Job }) {
  const { text, suspect } = judge(job);
  return (
    <span class={suspect ? undefined : 'quiet'} title={visible(text)}>
      {suspect ? visible(suspect.operator?.operator ?? vertexTitle(suspect.vertex)) : 'None shows'}
    </span>
  );
}

function Ranking({ ranking, values, covered, by }: Data & { by: string }) {
  const scope = scopeOf(usePlace());
  const running = new Map(
    [...ranking.series].sort((a, b) => b.total - a.total).map((it) => [it.labels[by] ?? '', it]),
  );
  const names = [...new Set([...running.keys(), ...values])];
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
                <CpuCells timeline={ranking} series={series} total={series?.total ?? 0} covered={covered} />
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
    </section>
  );
}

function Omitted({ count }: { count: number }) {
  return count > 0 ? (
    <p class="quiet">{counted(count, 'more row')}, with less CPU. Narrow the selector to see them.</p>
  ) : null;
}
