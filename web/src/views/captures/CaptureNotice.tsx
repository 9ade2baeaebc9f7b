import { get } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Capture } from '../../api/types';
import { counted, span, visible } from '../../model/format';
import { Link } from '../../parts/Link';

const load = (id: string, signal: AbortSignal) =>
  get<Capture>(`captures/${encodeURIComponent(id)}`, {}, signal);

/** Says which capture a graph is of, and what it lacks. If it cannot be had, the graph's own request says why. */
export function CaptureNotice({ id }: { id: string }) {
  const capture = useAnswer(load, id).data;
  if (!capture) return null;
  return (
    <div
      class={capture.status === 'complete' ? 'notice slim' : 'notice slim verdict'}
      role="note"
      aria-label="Capture"
    >
      <p>
        <strong>Capture {capture.id}</strong> of <code>{visible(capture.query)}</code>,{' '}
        {span(capture.duration)} at {capture.frequency} Hz.
        {capture.depth !== null && ` It keeps a stack’s innermost ${counted(capture.depth, 'frame')}.`}
        {capture.stopped !== null && ' It was stopped early.'}
        {capture.status === 'running' && ' It was still running when this was loaded: Show loads the rest.'}
        {capture.error && ` It is ${capture.status}: ${visible(capture.error)}.`}
      </p>
      <Link to={{ view: 'captures', query: capture.query }}>All captures</Link>
    </div>
  );
}
