/** The time in stacks that hold a matching frame. */

import { type Frame, isHeading, isPruned, type Tree } from './tree';
import type { GraphNode } from '../api/types';

/** The true value is between the two. They differ where pruned frames may hide a match. */
export interface Bounds {
  least: number;
  most: number;
}

/** Takes text in any letter case, or a regular expression between slashes. Throws on a bad one. */
export function pattern(search: string): (name: string) => boolean {
  const source = /^\/(.+)\/$/s.exec(search)?.[1] ?? search.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  const expression = new RegExp(source, 'i');
  const known = new Map<string, boolean>();
  return (name) => {
    const found = known.get(name) ?? expression.test(name);
    known.set(name, found);
    return found;
  };
}

export function matching(tree: Tree, test: (name: string) => boolean): Set<Frame> {
  return new Set(tree.frames.filter((it) => it.parent && !isPruned(it) && test(it.node.name)));
}

/** Counts each stack once, however many of its frames match. */
export function matchedTime<N extends GraphNode>(
  { frames }: Tree<N>,
  matches: ReadonlySet<Frame>,
  value = (node: N) => node.total,
  mayHide: (frame: Frame) => boolean = isPruned,
): Bounds {
  let [least, hidden] = [0, 0];
  for (let frame = frames[0]; frame; frame = frames[matches.has(frame) ? frame.end : frame.index + 1]) {
    if (matches.has(frame)) least += value(frame.node);
    else if (mayHide(frame)) hidden += value(frame.node);
  }
  return { least, most: least + hidden };
}

/** The time of stacks that start with a marker such as `[truncated]`. Only pruning at that level can hide one. */
export function markedTime(tree: Tree, marker: string): Bounds {
  const marked = tree.frames.filter(({ node }) => node.kind === 'synthetic' && node.name === marker);
  const mayHide = (frame: Frame) => isPruned(frame) && frame.parent !== undefined && isHeading(frame.parent);
  return matchedTime(tree, new Set(marked), undefined, mayHide);
}

export function prunedTime<N extends GraphNode>(tree: Tree<N>, value?: (node: N) => number): number {
  return matchedTime(tree, new Set(), value).most;
}
