/** The tokens, which last as long as the tab. They are never in the address, so links are safe to share. */

import { keptStore, Store } from '../store';

export type Role = 'read' | 'admin' | 'ingest';

/** One for each role, so that the token which an upload takes does not displace the one that reads. */
export const tokens = keptStore<Partial<Record<Role, string>>>(
  () => sessionStorage,
  'cluster-profiler-tokens',
  {},
);

/** Counts how often they were forgotten. Nothing that was loaded before may stay on the screen. */
export const forgettings = new Store(0);

/** An admin's token has every role, and may have been entered for any. */
export function tokenFor(role: Role): string | undefined {
  return tokens.value[role] ?? tokens.value.admin ?? tokens.value.read;
}

export function forgetTokens(): void {
  tokens.set({});
  forgettings.set(forgettings.value + 1);
}

/** A request that waits for the user to enter a token. */
export interface Waiter {
  role: Role;
  /** What the server said of the token that was sent, if one was. */
  objection?: string;
  /** Sends the request again with this token, or without one gives it up. */
  resume: (token?: string) => void;
}

export const waiters = new Store<Waiter[]>([]);

export function askForToken(role: Role, objection: string | undefined, signal?: AbortSignal | null) {
  return new Promise<string | undefined>((resolve) => {
    const resume = (token?: string) => {
      waiters.set(waiters.value.filter((it) => it !== waiter));
      resolve(token);
    };
    const waiter = { role, objection, resume };
    waiters.set([...waiters.value, waiter]);
    if (signal?.aborted) resume();
    signal?.addEventListener('abort', () => resume());
  });
}
