/** The token, which lasts as long as the tab. It is never in the address, so links are safe to share. */

const KEY = 'cluster-profiler-token';

/** Holds the token where the browser's settings forbid storage. */
let kept: string | null = null;

export function token(): string | null {
  try {
    return sessionStorage.getItem(KEY);
  } catch {
    return kept;
  }
}

export function setToken(value: string | null): void {
  try {
    if (value === null) sessionStorage.removeItem(KEY);
    else sessionStorage.setItem(KEY, value);
  } catch {
    kept = value;
  }
}
