/** Jobs by CPU, each with its likely bottleneck. */

import type { Job, Series, Timeline } from '../../api/types';
import { judge } from '../../model/bottleneck';
import { visible } from '../../model/format';
import { canBeJudged, jobTitle, ofJob, vertexTitle } from '../../model/jobs';
import { Columns } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { scopeOf, usePlace } from '../../place';
import { CPU_COLUMNS, CpuCells, MAX_ROWS, Omitted, type Whole } from './cpu';

export function JobRanking({ jobs, jobCpu, whole }: { jobs: Job[]; jobCpu: Timeline; whole: Whole }) {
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
              <CpuCells timeline={jobCpu} series={row.series} total={cpu(row)} whole={whole} />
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
  const { text, suspect, isUndecided } = judge(job);
  const none = isUndecided ? 'Cannot tell' : 'None shows';
  return (
    <span class={suspect ? undefined : 'quiet'} title={visible(text)}>
      {suspect ? visible(suspect.operator?.operator ?? vertexTitle(suspect.vertex)) : none}
    </span>
  );
}
