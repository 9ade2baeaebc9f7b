/** Starts captures, and lists them with their progress. */

import { useLayoutEffect, useState } from 'preact/hooks';
import { download, get, post } from '../../api/client';
import { refresh, useAction, useAnswer } from '../../api/hooks';
import type { Capture } from '../../api/types';
import { amount, counted, sentence, span, visible } from '../../model/format';
import { Table, Form } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { SelectorInput } from '../../parts/SelectorInput';
import { Empty, Failed, Loaded } from '../../parts/states';
import { change, scopeOf, usePlace } from '../../place';
import { isBareWord, tidy } from '../../model/selector';
import { moment } from '../../model/time';
import { loadAgents } from '../Agents';

const LIMIT = 50;

async function load(_: null, signal: AbortSignal): Promise<Capture[]> {
  return (await get<{ captures: Capture[] }>('captures', { limit: String(LIMIT) }, signal)).captures;
}

const pause = (captures?: Capture[]) => (captures?.some((it) => it.status === 'running') ? 1000 : 5000);

/** A start that was refused may succeed with other agents. */
async function loadLive(isAllowed: boolean, signal: AbortSignal): Promise<string[]> {
  if (!isAllowed) return [];
  return (await loadAgents(null, signal))
    .filter((it) => it.status === 'live')
    .map((it) => it.instance)
    .sort();
}

const pauseLive = () => 5000;

export function Captures() {
  const { query } = usePlace();
  const answer = useAnswer(load, null, pause);
  return (
    <>
      <Start
        query={query}
        running={answer.data?.filter((it) => it.status === 'running').map((it) => it.id)}
      />
      <Loaded answer={answer}>
        {(captures) =>
          captures.length === 0 ? (
            <Empty title="No captures yet" />
          ) : (
            <>
              <Table
                class="captures cards"
                label="Captures"
                titles={['Capture', 'Selector', 'Settings', 'Status', 'Agents', 'Actions']}
              >
                <tbody>
                  {captures.map((capture) => (
                    <Row key={capture.id} capture={capture} />
                  ))}
                </tbody>
              </Table>
              {captures.length === LIMIT && <p class="quiet">These are the latest {LIMIT}.</p>}
            </>
          )
        }
      </Loaded>
    </>
  );
}

function Start({ query, running }: { query?: string; running?: number[] }) {
  // Until the list has come, a second request would only ask for a second token.
  const isAllowed = running !== undefined;
  const [text, setText] = useState(query ?? '');
  useLayoutEffect(() => setText(query ?? ''), [query]);
  const live = useAnswer(loadLive, isAllowed, pauseLive).data;
  const action = useAction([running, live]);
  const { run, isBusy } = action;
  const start = (field: (name: string) => string) => {
    const number = (name: string) => (field(name) ? Number(field(name)) : undefined);
    const wish = {
      query: tidy(text) ?? '{}',
      duration: field('duration'),
      frequency: number('frequency'),
      depth: number('depth'),
    };
    if (isBusy) return;
    change({ query: tidy(text) }, 'replace');
    if (!isBareWord(text)) run(() => post('captures', wish).finally(refresh));
  };
  return (
    <section>
      <h2>Start a capture</h2>
      <p class="quiet">
        Agents sample the matching threads faster for a short while, on every node that runs them.
      </p>
      <Form class="scope" label="Start a capture" onSubmit={start} onInput={action.dismiss}>
        <SelectorInput text={text} onInput={setText} />
        <label class="field">
          <span>Duration</span>
          <input name="duration" class="short" defaultValue="30s" required title="From 1s to 10m" />
        </label>
        <label class="field">
          <span>Hz</span>
          <input name="frequency" class="short" type="number" min={1} max={999} defaultValue="997" required />
        </label>
        <label class="field">
          <span>Depth</span>
          <input name="depth" class="short" type="number" min={1} max={1024} placeholder="all" />
        </label>
        <button class="primary" aria-busy={isBusy}>
          {isBusy ? 'Starting…' : 'Start'}
        </button>
      </Form>
      <Failed action={action} />
    </section>
  );
}

function Row({ capture }: { capture: Capture }) {
  const { id, status, agents } = capture;
  const place = usePlace();
  const action = useAction(status);
  const { run } = action;
  const hasData = status !== 'failed' && agents.some((it) => it.captured > 0);
  return (
    <tr>
      <th scope="row">
        Capture {id}
        <small class="line">{moment(capture.created)}</small>
      </th>
      <td class="code">{visible(capture.query)}</td>
      <td>
        {span(capture.duration)} at {capture.frequency} Hz
        {capture.depth !== null && <small class="line">{counted(capture.depth, 'frame')} deep</small>}
        {capture.stopped !== null && (
          <small class="line">stopped after {span(capture.stopped - capture.created)}</small>
        )}
      </td>
      <td>
        <span class={`badge ${status}`}>{status}</span>
        {status === 'running' && (
          <progress value={capture.progress} aria-label={`Progress of capture ${id}`} />
        )}
        {capture.error && <small class="line bad-text">{visible(sentence(capture.error))}</small>}
      </td>
      <td>
        <details open={agents.length === 1}>
          <summary>
            {agents.filter((it) => it.status === 'complete').length} of {agents.length} complete
          </summary>
          {agents.map((agent) => (
            <small key={agent.instance} class="line" title={agent.error ?? undefined}>
              {visible(agent.node)}:{' '}
              {agent.status === 'running' ? `${amount(agent.captured * 1e6)} has arrived` : agent.status}
              {agent.threads !== null && `, ${counted(agent.threads, 'thread')}`}
            </small>
          ))}
        </details>
      </td>
      <td>
        <div class="links">
          {hasData && (
            <>
              <Link
                class="button"
                to={{ ...scopeOf(place), query: undefined, view: 'flame', capture: String(id) }}
              >
                Open
              </Link>
              <button
                onClick={() => run(() => download(`captures/${id}/archive`, {}, `capture-${id}.tar.gz`))}
              >
                Download
              </button>
            </>
          )}
          {status === 'running' && capture.stopped === null && (
            <button onClick={() => run(() => post(`captures/${id}/stop`).then(refresh))}>Stop</button>
          )}
        </div>
        <Failed action={action} />
      </td>
    </tr>
  );
}
