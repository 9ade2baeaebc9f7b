/** Deadlocks, and the processes that were killed for lack of memory. */

import { get, type Scope } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Deadlock, Labels, Timeline } from '../../api/types';
import { counted, visible } from '../../model/format';
import { endedEarly, rangeParams, settled } from '../../model/range';
import { narrow } from '../../model/selector';
import { moment, period } from '../../model/time';
import { Link } from '../../parts/Link';
import { Loaded } from '../../parts/states';
import { scopeOf, usePlace } from '../../place';
import type { Whole } from './cpu';

const MAX_SHOWN = 5;
/** How far back the graph of a killed process goes, and how long after the kill its last window may start. */
const [BEFORE, AFTER] = [15 * 60_000, 1000];
const OF_A_PROCESS = ['node', 'namespace', 'pod', 'container', 'service_name', 'process'];

async function load(scope: Scope, signal: AbortSignal): Promise<Deadlock[]> {
  return (await get<{ deadlocks: Deadlock[] }>('deadlocks', scope, signal)).deadlocks;
}

function ofProcess(labels: Labels): string | undefined {
  return narrow(
    undefined,
    Object.fromEntries(OF_A_PROCESS.flatMap((name) => (labels[name] ? [[name, labels[name]]] : []))),
  );
}

function where({ process, pod, service_name, node }: Labels): string {
  return visible(
    `${process ?? service_name ?? 'a process'}${pod ? ` in ${pod}` : node ? ` on ${node}` : ''}`,
  );
}

export function Incidents({ whole }: { whole: Whole }) {
  const deadlocks = useAnswer(load, { query: usePlace().query, ...rangeParams(whole.asked) });
  const kills = [...whole.oom_kills].reverse();
  const more = (count: number, what: string) =>
    count > MAX_SHOWN && (
      <p class="quiet">
        {counted(count - MAX_SHOWN, `earlier ${what}`)} not shown. Narrow the selector or the range.
      </p>
    );
  return (
    <>
      <Loaded answer={deadlocks} isQuiet>
        {(all) => (
          <>
            {all.slice(0, MAX_SHOWN).map((it) => (
              <Cycle
                key={it.id}
                deadlock={it}
                isOver={endedEarly(it, { from: 0, until: settled(whole.now) })}
              />
            ))}
            {more(all.length, 'deadlock')}
          </>
        )}
      </Loaded>
      {kills.slice(0, MAX_SHOWN).map((kill) => (
        <Kill key={`${kill.time} ${kill.pid}`} {...kill} />
      ))}
      {more(kills.length, 'kill')}
    </>
  );
}

function Cycle({ deadlock: { from, until, threads }, isOver }: { deadlock: Deadlock; isOver: boolean }) {
  const [scope, first] = [scopeOf(usePlace()), threads[0]?.labels ?? {}];
  const query = narrow(ofProcess(first), { wait: 'lock' });
  return (
    <div class="notice bad" role="note" aria-label="Deadlock">
      <div>
        <p>
          <strong>Deadlock in {where(first)}</strong>, seen {period(from, until)}
          {!isOver && ', and it lasts'}.
        </p>
        {threads.map(({ tid, labels, lock, held_by, stack }) => {
          const frame = stack.find(
            (it) => ['java', 'python'].includes(it.kind) && it.line && !/^(java|jdk|sun)\./.test(it.name),
          );
          return (
            <p key={tid}>
              <code>{visible(labels.task ?? String(tid))}</code> waits for {visible(lock ?? 'a lock')}
              {frame && ` at ${visible(frame.name)}:${frame.line ?? ''}`}, which{' '}
              <code>{visible(held_by ?? 'another thread')}</code> holds.
            </p>
          );
        })}
      </div>
      <Link class="button" to={{ ...scope, view: 'flame', type: 'off_cpu', group_by: 'task,held_by', query }}>
        See the stacks
      </Link>
    </div>
  );
}

function Kill({ time, pid, labels }: Timeline['oom_kills'][number]) {
  const range = rangeParams({ from: time - BEFORE, until: time + AFTER });
  return (
    <div class="notice bad" role="note" aria-label="Kill">
      <p>
        <strong>Out of memory:</strong> {where(labels)} (PID {pid}) was killed at {moment(time)}.
      </p>
      <Link class="button" to={{ ...range, view: 'flame', type: 'faults', query: ofProcess(labels) }}>
        See what grew
      </Link>
    </div>
  );
}
