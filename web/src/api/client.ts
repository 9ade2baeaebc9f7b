/** Requests to the server that served the page. */

import { rangeParams, resolveRange, sameWindows } from '../model/range';
import { serverTime, setClockBy } from './clock';
import { askForToken, type Role, tokenFor, tokens } from './token';
import type { Asked, Covered, Receipt, Timeline } from './types';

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

  /** Whether the server or its database was away. */
  get isOutage(): boolean {
    return [0, 502, 503].includes(this.status);
  }

  get wantsToken(): boolean {
    return this.status === 401 || (this.status === 403 && this.message.includes('role'));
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

function roleOf(route: string): Role {
  return route === 'ingest' ? 'ingest' : route.startsWith('captures') ? 'admin' : 'read';
}

/** A request that needs a token waits for one, and then goes on. A token is kept only once the server has taken it. */
async function send(route: string, params: Params, init: RequestInit): Promise<Response> {
  const role = roleOf(route);
  const address = `${role === 'ingest' ? '' : 'api/v1/'}${route}?${queryString(params)}`;
  let entered: string | undefined;
  for (let retries = 0; ;) {
    const secret = entered ?? tokenFor(role);
    const headers = new Headers(init.headers);
    // With this header a 401 does not open the browser's own password prompt.
    headers.set('X-Requested-With', 'fetch');
    if (secret) headers.set('Authorization', `Bearer ${secret}`);
    const response = await fetch(address, { ...init, headers }).catch(() => {
      throw new Refusal(0, 'the server does not answer; check that it runs, and your way to it');
    });
    setClockBy(response);
    const refusal = response.ok ? undefined : new Refusal(response.status, await reason(response));
    if (refusal?.wantsToken) {
      // Another request may have got a token accepted meanwhile.
      if (!entered && secret !== tokenFor(role)) continue;
      const isBorrowed = !entered && tokens.value[role] === undefined;
      entered = await askForToken(role, isBorrowed ? undefined : refusal.message, init.signal);
      if (entered) continue;
    } else if (entered && response.status < 500) tokens.set({ ...tokens.value, [role]: entered });
    if (!refusal) return response;
    if (refusal.status !== 429 || init.method === 'POST' || retries++ === RETRIES_WHEN_BUSY) throw refusal;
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

export async function upload(file: Blob, params: Params): Promise<Receipt> {
  const init = { method: 'POST', headers: { 'Content-Type': 'application/octet-stream' }, body: file };
  return (await (await send('ingest', params, init)).json()) as Receipt;
}

/** A sum for each combination of the labels' values. So long a step lets the server read its coarsest rollups. */
export function totals(params: Params, signal?: AbortSignal): Promise<Timeline & Asked> {
  return getRange<Timeline>('timeline', { ...params, step: '3650d' }, signal);
}

export async function storedTypes(scope: Scope, signal?: AbortSignal): Promise<string[]> {
  return (await get<{ types: { id: string }[] }>('types', scope, signal)).types.map(({ id }) => id);
}

export async function labelNames(scope: Params, signal?: AbortSignal): Promise<string[]> {
  return (await get<{ values: string[] }>('labels', scope, signal)).values;
}

export async function labelValues(label: string, scope: Params, signal?: AbortSignal): Promise<string[]> {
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
