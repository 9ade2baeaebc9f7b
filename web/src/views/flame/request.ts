/** What the flame graph and the comparison ask the server for. */

import type { Params } from '../../api/client';
import type { Place } from '../../place';

export const MAX_NODES = 32_768;

export function graphParams({ query, from, until, type, group_by, focus, hide, nodes }: Place): Params {
  return {
    query,
    from,
    until,
    type,
    group_by,
    focus,
    hide,
    max_nodes: nodes === 'all' ? undefined : String(MAX_NODES),
  };
}

export function graphRoute(capture: string | undefined): string {
  return capture ? `captures/${encodeURIComponent(capture)}/flamegraph` : 'flamegraph';
}
