/** What stands in for data: while it loads, when there is none, and when it cannot be had. */

import type { ComponentChildren } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { Refusal } from '../api/client';
import { type Answer, refresh } from '../api/hooks';
import { setToken, token } from '../api/token';
import { sentence, visible } from '../model/format';
import { Form } from './controls';

export function Loaded<T>({
  answer,
  children,
}: {
  answer: Answer<T>;
  children: (data: T) => ComponentChildren;
}) {
  if (answer.data === undefined) {
    if (answer.error) return <Failure error={answer.error} onRetry={refresh} />;
    return (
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

export function wantsToken(error: Error | undefined): error is Refusal {
  return (
    error instanceof Refusal &&
    (error.status === 401 || (error.status === 403 && error.message.includes('role')))
  );
}

export function Failure({ error, onRetry }: { error: Error; onRetry?: () => void }) {
  if (wantsToken(error)) return <TokenForm refusal={error} />;
  const isMistake = error instanceof Refusal && error.status === 400;
  return (
    <div class="notice bad" role="alert">
      <p>{visible(sentence(error.message))}</p>
      {onRetry && !isMistake && <button onClick={onRetry}>Try again</button>}
    </div>
  );
}

function TokenForm({ refusal }: { refusal: Refusal }) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.focus(), []);
  const submit = (field: (name: string) => string) => {
    setToken(field('token'));
    refresh();
  };
  return (
    <Empty title="This needs a token">
      {token() === null ? (
        <p>Enter one of this server’s {refusal.message.includes('read role') && 'read or '}admin tokens.</p>
      ) : (
        <p class="bad-text" role="alert">
          {sentence(refusal.message)}
        </p>
      )}
      <Form class="row" label="Token" onSubmit={submit}>
        <input
          ref={input}
          name="token"
          type="password"
          aria-label="Token"
          autocomplete="off"
          required
          pattern=" *[!-~]+ *"
          title="A token is ASCII, without spaces"
        />
        <button class="primary">Use token</button>
      </Form>
      <p class="quiet">It is kept until this tab closes, and is never part of a link.</p>
    </Empty>
  );
}

export function AgentCommand() {
  const server = new URL('.', location.href).href.replace(/\/$/, '');
  return (
    <>
      <pre>
        sudo profiler-agent run --server {server}
        {token() !== null && ' --token-file FILE'}
      </pre>
      <p class="quiet">
        That profiles the whole machine. Add <code>--pid</code> and a process id for one program. The first
        window arrives in about 10 seconds, and this page looks again by itself.
      </p>
    </>
  );
}
