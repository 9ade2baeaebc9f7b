/** Requests to the server that served the page. */

import { rangeParams, resolveRange, sameWindows } from '../model/range';
import { serverTime, setClockBy } from './clock';
import { token } from './token';
import type { Asked, Covered } from './types';

export type Params = Record<string, string | undefined>;

/** The parameters that every query takes. */
export type Scope = Partial<Record<'query' | 'from' | 'until', string>>;

const RETRIES_WHEN_BUSY = 2;
const RETRY_AFTER = 1000;

/** A request that failed. Its status is 0 if no answer came. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }

  /** Whether the same request may succeed later. */
  get mayPass(): boolean {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function queryString(params: Params): string {
  const given = Object.entries(params).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return new URLSearchParams(given).toString();
}

/** The range of an answer, for a second request that has to count the same windows although `now` has moved. */
export function pinned(answer: Covered & Asked): Scope {
  return rangeParams(sameWindows(answer, answer.asked));
}

async function send(route: string, params: Params, init: RequestInit): Promise<Response> {
  const headers = new Headers(init.headers);
  // With this header a 401 does not open the browser's own password prompt.
  headers.set('X-Requested-With', 'fetch');
  const secret = token();
  if (secret) headers.set('Authorization', `Bearer ${secret}`);

  for (let retries = 0; ; retries++) {
    const response = await fetch(`api/v1/${route}?${queryString(params)}`, { ...init, headers }).catch(() => {
      throw new Refusal(0, 'the server does not answer; check that it runs, and your way to it');
    });
    setClockBy(response);
    if (response.ok) return response;
    if (response.status !== 429 || init.method === 'POST' || retries === RETRIES_WHEN_BUSY) {
      throw new Refusal(response.status, await reason(response));
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_AFTER));
  }
}

/** A proxy's refusal is not the server's JSON. */
async function reason(response: Response): Promise<string> {
  const body = (await response.json().catch(() => null)) as { error?: unknown } | null;
  return typeof body?.error === 'string' ? body.error : `the answer has the status ${response.status}`;
}

export async function get<T>(route: string, params: Params, signal?: AbortSignal): Promise<T> {
  const response = await send(route, params, { signal });
  return (await response.json().catch(() => {
    throw new Refusal(0, 'the answer broke off, or is not this server’s');
  })) as T;
}

/** For a route that takes a range. If the page cannot read the range, the one that is covered stands in. */
export async function getRange<T extends Covered>(
  route: string,
  params: Params,
  signal?: AbortSignal,
): Promise<T & Asked> {
  const sent = Date.now();
  const answer = await get<T>(route, params, signal);
  const now = serverTime(sent);
  const asked = resolveRange(params.from, params.until, now) ?? { from: answer.from, until: answer.until };
  return { ...answer, asked, now };
}

export async function post<T>(route: string, body?: object): Promise<T> {
  const init = {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: JSON.stringify(body),
  };
  return (await (await send(route, {}, init)).json()) as T;
}

export async function labelNames(scope: Scope, signal?: AbortSignal): Promise<string[]> {
  return (await get<{ values: string[] }>('labels', scope, signal)).values;
}

export async function labelValues(label: string, scope: Scope, signal?: AbortSignal): Promise<string[]> {
  const route = `labels/${encodeURIComponent(label)}/values`;
  const { values } = await get<{ values: string[] }>(route, scope, signal);
  return values.sort(new Intl.Collator('en', { numeric: true }).compare);
}

/** Saves an answer as a file. A plain link could not carry the token. */
export async function download(route: string, params: Params, file: string): Promise<void> {
  const bytes = await (await send(route, params, {})).arrayBuffer();
  const link = document.createElement('a');
  link.href = URL.createObjectURL(new Blob([bytes], { type: 'application/octet-stream' }));
  link.download = file;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
