/** What is highlighted in a graph, and how far its figures can be trusted. */

import { useMemo } from 'preact/hooks';
import { type Bounds, matching, namesMatching } from '../../graph/search';
import type { Frame, Tree } from '../../graph/tree';
import { percent } from '../../model/format';
import { Link } from '../../parts/Link';
import { usePlace } from '../../place';
import { MAX_NODES } from './request';
import type { FunctionTime } from '../../api/types';

export interface Marks {
  /** The search, if there is a valid one. */
  test?: (name: string) => boolean;
  found?: Set<Frame>;
  mistake?: string;
  /** The selected function's frames, or else those that were found. */
  marked?: Set<Frame>;
}

/** `more` are functions that the table lists beside the tree's. It must keep its identity. */
export function useMarks(tree: Tree, more?: FunctionTime[]): Marks {
  const { search = '', function: selected } = usePlace();
  return useMemo(() => {
    const own = selected === undefined ? undefined : matching(tree, (name) => name === selected);
    if (!search.trim()) return { marked: own };
    try {
      const all = [...tree.frames.map((it) => it.node), ...(more ?? [])].map((it) => it.name);
      const names = namesMatching(search, all);
      const test = (name: string) => names.has(name);
      const found = matching(tree, test);
      return { test, found, marked: own ?? found };
    } catch (error) {
      return { mistake: (error as Error).message, marked: own };
    }
  }, [tree, more, search, selected]);
}

export function boundedShare({ least, most }: Bounds, whole: number): string {
  const [low, high] = [percent(least, whole), percent(most, whole)];
  return low === high ? low : `${low} to ${high}`;
}

export function Matched({ marks, share }: { marks: Marks; share: (found: Set<Frame>) => string }) {
  return (
    <strong role="status" aria-label="Matched" class={marks.mistake ? 'bad-text' : 'matched'}>
      {marks.mistake ?? (marks.found && `Matched: ${share(marks.found)}`)}
    </strong>
  );
}

export function PruningNotice({ share, effect }: { share: string; effect: string }) {
  const place = usePlace();
  return (
    <div class="notice slim" role="note" aria-label="Pruning">
      <p>
        Only the largest {MAX_NODES.toLocaleString('en')} frames are loaded, and {share} lies under{' '}
        <code>[other]</code>. {effect}
      </p>
      <Link to={{ ...place, nodes: 'all' }}>Load all frames</Link>
    </div>
  );
}
