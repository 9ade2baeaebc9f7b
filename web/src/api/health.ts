/** Whether the server answers. A request to a frozen one neither fails nor ends, so the page asks apart. */

import { Store } from '../store';

const PAUSE = 3000;
const PATIENCE = 5000;

export interface Health {
  trouble?: 'silent' | 'unready';
  /** When the latest question that found all well was asked, by the browser's clock. */
  well: number;
}

export const health = new Store<Health>({ well: Date.now() });

async function ask(): Promise<Health['trouble']> {
  try {
    const { status } = await fetch('readyz', { signal: AbortSignal.timeout(PATIENCE) });
    // A proxy may pass on no such route, and that says nothing.
    return status === 503 ? 'unready' : status >= 500 ? 'silent' : undefined;
  } catch {
    return 'silent';
  }
}

export async function watchHealth(): Promise<never> {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
    if (document.hidden) continue;
    const [asked, trouble] = [Date.now(), await ask()];
    health.set({ trouble, well: trouble ? health.value.well : asked });
  }
}
