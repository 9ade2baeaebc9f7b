/** What stands in for data: while it loads, when there is none, and when it cannot be had. */

import type { ComponentChildren } from 'preact';
import { Refusal } from '../api/client';
import { type Answer, refresh } from '../api/hooks';
import { tokenFor } from '../api/token';
import { sentence, visible } from '../model/format';

export function Loaded<T>({
  answer,
  isQuiet,
  children,
}: {
  answer: Answer<T>;
  /** For a part that is mostly not there, and so shows nothing while it loads. */
  isQuiet?: boolean;
  children: (data: T) => ComponentChildren;
}) {
  if (answer.data === undefined) {
    if (answer.error) return <Failure error={answer.error} onRetry={refresh} />;
    return isQuiet ? null : (
      <p class="loading" role="status">
        Loading…
      </p>
    );
  }
  return (
    <div class="loaded" aria-busy={answer.isLoading}>
      {answer.error && (
        <div class="notice slim bad" role="alert">
          <p>{visible(sentence(answer.error.message))} This is the last answer, and the page keeps asking.</p>
        </div>
      )}
      {children(answer.data)}
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <section class="empty">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export function Failure({
  error,
  onRetry,
  onDismiss,
}: {
  error: Error;
  onRetry?: () => void;
  onDismiss?: () => void;
}) {
  const isMistake = error instanceof Refusal && error.status === 400;
  return (
    <div class="notice bad" role="alert">
      <p>{visible(sentence(error.message))}</p>
      {onRetry && !isMistake && <button onClick={onRetry}>Try again</button>}
      {onDismiss && <button onClick={onDismiss}>Dismiss</button>}
    </div>
  );
}

/** What went wrong with a button's action, if anything did. */
export function Failed({ action: { error, dismiss } }: { action: { error?: Error; dismiss: () => void } }) {
  return error ? <Failure error={error} onDismiss={dismiss} /> : null;
}

export function AgentCommand() {
  const server = new URL('.', location.href).href.replace(/\/$/, '');
  return (
    <>
      <pre>
        sudo profiler-agent run --server {server}
        {tokenFor('read') !== undefined && ' --token-file FILE'}
      </pre>
      <p class="quiet">
        That profiles the whole machine. Add <code>--pid</code> and a process id for one program. The first
        window arrives in about 10 seconds, and this page looks again by itself.
      </p>
    </>
  );
}
