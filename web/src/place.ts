/** The page's state, all of which is in the address. docs/page.md lists the parameters. */

import { queryString, type Scope } from './api/client';
import { Store, useStore } from './store';

const KEYS = [
  'view',
  'query',
  'from',
  'until',
  'type',
  'group_by',
  'focus',
  'hide',
  'inverted',
  'by',
  'open',
  'capture',
  'nodes',
  'zoom',
  'search',
  'function',
  'sort',
  'base_query',
  'base_from',
  'base_until',
  'scale',
  'status',
] as const;

export type Place = Partial<Record<(typeof KEYS)[number], string>>;

function read(): Place {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries(KEYS.map((key) => [key, given.get(key) || undefined]));
}

const current = new Store(read());
addEventListener('popstate', () => current.set(read()));

export function usePlace(): Place {
  return useStore(current);
}

export function address(place: Place): string {
  const query = queryString(Object.fromEntries(KEYS.map((key) => [key, place[key]])));
  return query ? `?${query}` : './';
}

/** `replace` leaves no entry in the history, as suits each letter of a search. */
export function go(place: Place, how: 'push' | 'replace' = 'push'): void {
  if (address(place) === address(current.value)) return;
  if (place.view !== current.value.view) scrollTo(0, 0);
  history[`${how}State`](null, '', address(place));
  current.set(read());
}

export function change(changes: Place, how?: 'push' | 'replace'): void {
  go({ ...current.value, ...changes }, how);
}

/** Makes changes that take time to work out, unless the user has moved on by then. */
export async function changeLater(work: (place: Place) => Place | Promise<Place>): Promise<void> {
  const place = current.value;
  const changes = await work(place);
  if (current.value === place) change(changes);
}

export function scopeOf({ query, from, until }: Place): Scope {
  return { query, from, until };
}
