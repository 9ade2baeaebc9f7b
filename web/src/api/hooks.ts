/** Ties requests to components. */

import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { Store, useStore } from '../store';
import { usePlace } from '../place';
import { Refusal } from './client';
import { health } from './health';

/** Has neither data nor an error until the first answer. With both, the data is from before the error. */
export interface Answer<T> {
  data?: T;
  error?: Error;
  isLoading: boolean;
}

/** After an outage, a question that nothing else would ask again is. */
const RETRY_PAUSE = 3000;

const round = new Store(0);

/** Asks every question on the page again. */
export function refresh(): void {
  round.set(round.value + 1);
}

export function useRound(): number {
  return useStore(round);
}

function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

/**
 * The answer to `question`, which must survive JSON. The answer to an earlier question is never shown for a later one.
 * `pause` gives the milliseconds until it is asked again, if it is; a failure that may pass does not end
 * that. Both functions must keep their identity.
 */
export function useAnswer<Q, T>(
  load: (question: Q, signal: AbortSignal) => Promise<T>,
  question: Q,
  pause?: (data: T | undefined) => number | undefined,
): Answer<T> {
  const [key, asked] = [JSON.stringify([question]), useRound()];
  const [last, setLast] = useState<{ key: string; asked: number; data?: T; error?: Error }>();
  const lastGood = useRef<{ key: string; data: T }>(undefined);

  useEffect(() => {
    const stop = new AbortController();
    let timer: number | undefined;
    const settle = (outcome: { data?: T; error?: Error }, delay?: number) => {
      if (stop.signal.aborted) return;
      lastGood.current = outcome.data === undefined ? undefined : { key, data: outcome.data };
      setLast({ key, asked, ...outcome });
      if (delay !== undefined) timer = setTimeout(ask, delay);
    };
    const fail = (thrown: unknown) => {
      const data = lastGood.current?.key === key ? lastGood.current.data : undefined;
      const refusal = thrown instanceof Refusal ? thrown : undefined;
      const delay =
        (refusal?.mayPass ? pause?.(data) : undefined) ?? (refusal?.isOutage ? RETRY_PAUSE : undefined);
      settle({ data: delay === undefined ? undefined : data, error: asError(thrown) }, delay);
    };
    const ask = () => {
      load((JSON.parse(key) as [Q])[0], stop.signal).then((data) => settle({ data }, pause?.(data)), fail);
    };
    ask();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [load, pause, key, asked]);

  if (last?.key !== key) return { isLoading: true };
  const isLoading = last.asked !== asked;
  return { data: last.data, error: isLoading ? undefined : last.error, isLoading };
}

/**
 * Something that the user sets off, such as a download. Its error goes once its cause may have: when the outage is over,
 * the user moves on, or `circumstances`, which must survive JSON, change.
 */
export function useAction(circumstances?: unknown) {
  const [state, setState] = useState<{ isBusy: boolean; error?: Error; failed?: number }>({ isBusy: false });
  const dismiss = () => setState(({ isBusy }) => ({ isBusy }));
  const run = (action: () => unknown) => {
    setState({ isBusy: true });
    new Promise((resolve) => resolve(action())).then(
      () => setState({ isBusy: false }),
      (thrown: unknown) => setState({ isBusy: false, error: asError(thrown), failed: Date.now() }),
    );
  };
  const key = JSON.stringify([usePlace(), circumstances]);
  useLayoutEffect(dismiss, [key]);
  const { isBusy, error, failed = 0 } = state;
  const isOver = useStore(health).well > failed && error instanceof Refusal && error.isOutage;
  return { isBusy, error: isOver ? undefined : error, run, dismiss };
}
