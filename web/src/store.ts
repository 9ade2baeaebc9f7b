/** A value outside any component, which components can follow. */

import { useLayoutEffect, useState } from 'preact/hooks';

export class Store<T> {
  readonly followers = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T): void {
    this.value = value;
    for (const follower of this.followers) follower(value);
  }
}

export function useStore<T>(store: Store<T>): T {
  const [, follow] = useState(store.value);
  useLayoutEffect(() => {
    store.followers.add(follow);
    follow(store.value);
    return () => void store.followers.delete(follow);
  }, [store]);
  return store.value;
}

/** One that outlasts a reload, unless the browser's settings forbid storage. */
export function keptStore<T>(storage: () => Storage, key: string, otherwise: T): Store<T> {
  const store = new Store(otherwise);
  try {
    const kept = storage();
    store.value = (JSON.parse(kept.getItem(key) ?? 'null') as T | null) ?? otherwise;
    store.followers.add((value) => kept.setItem(key, JSON.stringify(value)));
  } catch {
    // It lasts until the reload.
  }
  return store;
}
