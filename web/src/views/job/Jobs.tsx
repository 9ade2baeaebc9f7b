/** Each job that the selector matches: its likely bottleneck, and where its vertices' time goes. */

import { get, getRange, pinned, type Scope } from '../../api/client';
import { type Answer, useAnswer } from '../../api/hooks';
import type { Asked, Job, Operators, SharedCost, Verdict, Verdicts } from '../../api/types';
import { loadVerdicts } from '../../api/verdicts';
import { slices } from '../../model/activity';
import { amount, counted, level, visible } from '../../model/format';
import * as jobs from '../../model/jobs';
import { ownTime, rate } from '../../model/rates';
import { ActivityLegend } from '../../parts/bars';
import { CountingNotice, Coverage, Ended } from '../../parts/Coverage';
import { Link } from '../../parts/Link';
import { ScopeBar } from '../../parts/ScopeBar';
import { Empty, Loaded } from '../../parts/states';
import { scopeOf, usePlace } from '../../place';
import { Vertices } from './Vertices';
import { JobGraph } from './JobGraph';
import { hasStages, Stages } from './Stages';

const MAX_JOBS = 20;

/** Helpers are kept apart, so that a share of a vertex's time is a share of its subtasks' elapsed time. */
async function load(scope: Scope, signal: AbortSignal) {
  const own = await getRange<Operators>(
    'operators',
    { ...scope, query: jobs.ownThreads(scope.query) },
    signal,
  );
  const query = jobs.helperThreads(scope.query);
  return { own, helpers: await get<Operators>('operators', { ...pinned(own), query }, signal) };
}

export function Jobs() {
  const place = usePlace();
  return (
    <>
      <ScopeBar />
      <Loaded answer={useAnswer(load, scopeOf(place))}>{(answers) => <JobList {...answers} />}</Loaded>
    </>
  );
}

function JobList({ own, helpers }: { own: Operators & Asked; helpers: Operators }) {
  const verdicts = useAnswer(loadVerdicts, { ...pinned(own), query: usePlace().query });
  return (
    <>
      <CountingNotice answer={own} />
      {own.jobs.length === 0 && (
        <Empty title="No jobs">
          <p>
            Nothing that matches in this range has a job, a vertex or an operator. Flink and Spark get those
            labels by themselves, and other programs from the agent’s <code>--rules</code>.
          </p>
        </Empty>
      )}
      {own.jobs.slice(0, MAX_JOBS).map((job) => (
        <JobSection
          key={JSON.stringify([job.job, job.job_id])}
          job={job}
          answer={own}
          helpers={helpers.jobs.find((it) => jobs.isSameJob(it, job))}
          verdicts={verdicts}
        />
      ))}
      {own.jobs.length > MAX_JOBS && (
        <p class="quiet">
          {counted(own.jobs.length - MAX_JOBS, 'less busy job')} not shown. Narrow the selector.
        </p>
      )}
    </>
  );
}

interface SectionProps {
  job: Job;
  answer: Operators & Asked;
  helpers?: Job;
  verdicts: Answer<Verdicts>;
}

function JobSection({ job, answer, helpers, verdicts }: SectionProps) {
  const place = usePlace();
  const isWhole = jobs.canBeJudged(place.query);
  const verdict = isWhole ? verdicts.data?.jobs.find((it) => jobs.isSameJob(it, job)) : undefined;
  const scope = { ...scopeOf(place), query: jobs.ofJob(place.query, job) };
  const cpu = (job.time.states.running ?? 0) + (helpers?.time.states.running ?? 0);
  const shared = answer.shared.filter((cost) => cost.jobs.some((it) => jobs.isSameJob(it, job)));
  const own = ownTime(job, answer);
  const title = visible(jobs.jobTitle(job));
  return (
    <section aria-label={title}>
      <div class="heading">
        <h2>
          {title} <small>{visible(job.job_id ?? '')}</small>
        </h2>
        {(job.job ?? job.job_id) !== null && (
          <div class="links">
            <Link to={{ ...scope, view: 'flame', group_by: 'vertex,operator' }}>Flame graph of the job</Link>
            <Link to={{ ...scope, view: 'waits' }}>Its waits</Link>
            <Link to={{ ...scope, view: 'captures' }}>Capture it</Link>
          </div>
        )}
      </div>
      <p class="quiet">
        {amount(cpu)} of CPU{!answer.no_duration && `, ${level(rate(cpu, own))} cores on average`}, over{' '}
        <Coverage covered={own} isLive={false} />
        <Ended own={own} asked={answer} />
      </p>
      {isWhole ? (
        <Loaded answer={verdicts}>
          {() => verdict && <VerdictNotice verdict={verdict} scope={scope} />}
        </Loaded>
      ) : (
        <div class="notice">
          <p>
            The selector keeps only a part of this job’s time, and the shares below are of that part. It
            cannot show a bottleneck.
          </p>
          <Link to={{ ...place, query: jobs.wholeJobs(scope.query) }}>Show the whole job</Link>
        </div>
      )}
      <JobGraph job={job} scope={scope} suspect={verdict?.bottleneck} />
      <ActivityLegend
        shown={[job, ...(helpers ? [helpers] : [])].flatMap((it) =>
          slices(it.time).map(({ activity }) => activity),
        )}
      />
      {hasStages(job) ? (
        <Stages job={job} scope={scope} suspect={verdict?.bottleneck} />
      ) : (
        <Vertices job={job} helpers={helpers} scope={scope} suspect={verdict?.bottleneck} />
      )}
      {shared.length > 0 && <Shared costs={shared} />}
    </section>
  );
}

function VerdictNotice({ verdict: { text, bottleneck }, scope }: { verdict: Verdict; scope: Scope }) {
  return (
    <div class={bottleneck ? 'notice verdict' : 'notice'} role="note" aria-label="Bottleneck">
      <p>{visible(text)}</p>
      {bottleneck && (
        <Link
          class="button primary"
          to={{ ...scope, view: 'flame', query: bottleneck.query, type: bottleneck.type }}
        >
          See its code
        </Link>
      )}
    </div>
  );
}

function Shared({ costs }: { costs: SharedCost[] }) {
  const cpu = (part: 'gc' | 'jit' | 'state' | 'checkpoint') =>
    amount(costs.reduce((sum, it) => sum + (it[part].states.running ?? 0), 0));
  return (
    <p class="quiet">
      The JVMs that run this job also used {cpu('gc')} of CPU to collect garbage, {cpu('jit')} to compile,{' '}
      {cpu('state')} for state and {cpu('checkpoint')} for checkpoints. That serves all of their jobs, so it
      is in no row.
    </p>
  );
}
