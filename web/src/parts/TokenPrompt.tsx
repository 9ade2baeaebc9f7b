/** Asks for the token that requests are waiting for. The view below it keeps its state. */

import { useEffect, useRef } from 'preact/hooks';
import { type Waiter, waiters } from '../api/token';
import { sentence } from '../model/format';
import { useStore } from '../store';
import { Form } from './controls';

export function TokenPrompt() {
  const all = useStore(waiters);
  return all[0] ? <Prompt first={all[0]} /> : null;
}

function Prompt({ first: { role, objection } }: { first: Waiter }) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.focus(), []);
  const resume = (token?: string) => {
    for (const waiter of waiters.value) if (waiter.role === role) waiter.resume(token);
    input.current?.form?.reset();
  };
  return (
    <section class="prompt">
      <h2>This needs a token</h2>
      {objection === undefined ? (
        <p>Enter one of this server’s {role !== 'admin' && `${role} or `}admin tokens.</p>
      ) : (
        <p class="bad-text" role="alert">
          {sentence(objection)}
        </p>
      )}
      <Form class="row" label="Token" onSubmit={(field) => resume(field('token'))}>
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
        <button type="button" onClick={() => resume()}>
          Cancel
        </button>
      </Form>
      <p class="quiet">It is kept until this tab closes, and is never part of a link.</p>
    </section>
  );
}
