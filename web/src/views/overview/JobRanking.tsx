/** Jobs by CPU, each with its likely bottleneck. */

import type { Scope } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Job, Series, Timeline, Verdict } from '../../api/types';
import { loadVerdicts } from '../../api/verdicts';
import { visible } from '../../model/format';
import { isSameJob, jobTitle, ofJob } from '../../model/jobs';
import { Table } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { scopeOf, usePlace } from '../../place';
import { CPU_COLUMNS, CpuCells, MAX_ROWS, Omitted, type Whole } from './cpu';
import { ownTime } from '../../model/rates';
import { Ended } from '../../parts/Coverage';

interface Props {
  jobs: Job[];
  judged: Scope;
  jobCpu: Timeline;
  whole: Whole;
}

export function JobRanking({ jobs, judged, jobCpu, whole }: Props) {
  const verdicts = useAnswer(loadVerdicts, judged);
  const scope = scopeOf(usePlace());
  const rows = jobs.map((job) => {
    const isOwn = ({ labels }: Series) =>
      labels.job === (job.job ?? '') && labels.job_id === (job.job_id ?? '');
    // The timeline's series without a job holds every other thread too.
    const series = job.job === null && job.job_id === null ? undefined : jobCpu.series.find(isOwn);
    return { job, series, own: ownTime({ ...job, no_duration: series?.no_duration }, whole) };
  });
  const cpu = ({ job, series }: (typeof rows)[number]) => series?.total ?? job.time.states.running ?? 0;
  rows.sort((a, b) => cpu(b) - cpu(a));
  return (
    <section>
      <h2>Jobs</h2>
      <Table class="ranking cards" label="Jobs" titles={['Job', ...CPU_COLUMNS, 'Likely bottleneck']}>
        <tbody>
          {rows.slice(0, MAX_ROWS).map((row) => (
            <tr key={JSON.stringify([row.job.job, row.job.job_id])}>
              <th scope="row">
                <Link to={{ ...scope, view: 'jobs', query: ofJob(scope.query, row.job) }}>
                  {visible(jobTitle(row.job))}
                </Link>{' '}
                <small>{visible(row.job.job_id ?? '')}</small>
                <Ended own={row.own} asked={whole} />
              </th>
              <CpuCells timeline={jobCpu} series={row.series} total={cpu(row)} own={row.own} whole={whole} />
              <td>
                <Suspect
                  verdict={verdicts.data?.jobs.find((it) => isSameJob(it, row.job))}
                  error={verdicts.error}
                />
              </td>
            </tr>
          ))}
        </tbody>
      </Table>
      <Omitted count={rows.length - MAX_ROWS} />
    </section>
  );
}

function Suspect({ verdict, error }: { verdict?: Verdict; error?: Error }) {
  if (error)
    return (
      <span class="bad-text" title={visible(error.message)}>
        Failed to load
      </span>
    );
  if (!verdict) return null;
  const { text, bottleneck } = verdict;
  const none = verdict.verdict === 'unknown' ? 'Cannot tell' : 'None shows';
  return (
    <span class={bottleneck ? undefined : 'quiet'} title={visible(text)}>
      {bottleneck ? visible(bottleneck.operator ?? bottleneck.vertex ?? 'Its threads') : none}
    </span>
  );
}
