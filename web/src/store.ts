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
