/** The time in stacks that hold a matching frame. */

import { RE2JS } from 're2js';
import { type Frame, isHeading, isPruned, type Tree } from './tree';
import type { GraphNode } from '../api/types';

/** The true value is between the two. They differ where pruned frames may hide a match. */
export interface Bounds {
  least: number;
  most: number;
}

/** The milliseconds for which a search may hold the page up. */
const MOST_TIME = 1000;

/**
 * The names that hold a text in any letter case, or match a regular expression between slashes. The browser's own
 * engine backtracks, and can take minutes for one name. Throws on a bad search, and on a slow one.
 */
export function namesMatching(search: string, names: Iterable<string>): Set<string> {
  const source = /^\/(.+)\/$/s.exec(search.trim())?.[1];
  const [text, expression] = [
    search.trim().toLowerCase(),
    source === undefined ? undefined : compile(source),
  ];
  const [found, deadline] = [new Set<string>(), performance.now() + MOST_TIME];
  for (const name of new Set(names)) {
    if (expression ? expression.test(name) : name.toLowerCase().includes(text)) found.add(name);
    if (expression && performance.now() > deadline)
      throw new Error('The search takes too long; make it simpler');
  }
  return found;
}

function compile(source: string): RE2JS {
  try {
    return RE2JS.compile(source, RE2JS.CASE_INSENSITIVE);
  } catch {
    throw new Error('The search is no valid regular expression');
  }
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
