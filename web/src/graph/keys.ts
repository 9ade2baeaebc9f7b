/** Where the arrow keys lead in a graph. */

import type { GraphNode } from '../api/types';
import { largest } from '../model/activity';
import { children, type Frame, holds, type Tree } from './tree';

const PAGE = 20;

/** Gives nothing for a key that is not for moving. The cursor stays among the focus, its callers and its callees. */
export function move<N extends GraphNode>(tree: Tree<N>, focus: Frame<N>, from: Frame<N>, key: string) {
  const isShown = (frame: Frame<N>) => holds(focus, frame) || holds(frame, focus);
  const up = (frame: Frame<N>) => frame.parent;
  const down = (frame: Frame<N>) => largest(children(tree, frame).filter(isShown), (it) => it.width);
  const repeat = (step: (frame: Frame<N>) => Frame<N> | undefined, times: number) => {
    let frame = from;
    for (let next = step(frame); next && times-- > 0; next = step(frame)) frame = next;
    return frame;
  };
  const sideways = (step: number) => {
    const row = tree.frames.filter((it) => it.depth === from.depth && isShown(it));
    return row[row.indexOf(from) + step] ?? from;
  };
  const moves: Partial<Record<string, () => Frame<N>>> = {
    ArrowUp: () => repeat(up, 1),
    ArrowDown: () => repeat(down, 1),
    PageUp: () => repeat(up, PAGE),
    PageDown: () => repeat(down, PAGE),
    Home: () => tree.root,
    End: () => repeat(down, Infinity),
    ArrowLeft: () => sideways(-1),
    ArrowRight: () => sideways(1),
  };
  return moves[key]?.();
}
