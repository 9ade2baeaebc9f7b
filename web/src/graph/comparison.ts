/** Puts the two sides of a diff on one scale. A is the base, and B the other side. */

import type { Covered, Diff, DiffNode, FrameKind } from '../api/types';
import { rate } from '../model/rates';
import { functionTimes } from './functions';
import type { Tree } from './tree';

/** `rate` divides a side by the length of its range, and `share` by its own total. */
export type Scale = 'rate' | 'share';

export interface Pair {
  a: number;
  b: number;
}

/**
 * The ranges that rates are taken over. Sides that asked for the same range share one, as otherwise a side that ran in
 * only a few of its windows would seem to have run all along.
 */
export function spans(diff: Diff, isSameRange: boolean): Record<keyof Pair, Covered> {
  const [a, b] = [
    { from: diff.base_from, until: diff.base_until },
    { from: diff.from, until: diff.until },
  ];
  if (!isSameRange) return { a, b };
  const filled = [...(diff.base_total > 0 ? [a] : []), ...(diff.total > 0 ? [b] : [])];
  if (filled.length === 0) return { a, b };
  const both = {
    from: Math.min(...filled.map((it) => it.from)),
    until: Math.max(...filled.map((it) => it.until)),
  };
  return { a: both, b: both };
}

/** What each side's values are multiplied by. */
export function factors(diff: Diff, scale: Scale, isSameRange: boolean): Pair {
  if (scale === 'share')
    return { a: diff.base_total && 1 / diff.base_total, b: diff.total && 1 / diff.total };
  const { a, b } = spans(diff, isSameRange);
  return { a: rate(1, a, diff.unit), b: rate(1, b, diff.unit) };
}

export function scaled(node: DiffNode, factor: Pair): Pair {
  return { a: node.base_total * factor.a, b: node.total * factor.b };
}

/** From -3, far less in B, to 3, far more. The steps are at 5%, 20% and 50% of the larger side. */
export function grade({ a, b }: Pair): number {
  const change = Math.abs(b - a) / Math.max(a, b);
  const steps = [0.05, 0.2, 0.5].filter((step) => change >= step).length;
  return b < a ? 0 - steps : steps;
}

export interface FunctionChange {
  name: string;
  kind: FrameKind;
  self: Pair;
  total: Pair;
}

export function functionChanges(tree: Tree<DiffNode>, factor: Pair): FunctionChange[] {
  const base = functionTimes(tree, (node) => ({ self: node.base_self, total: node.base_total }));
  return [...functionTimes(tree).values()].map(({ name, kind, self, total }) => ({
    name,
    kind,
    self: { a: (base.get(name)?.self ?? 0) * factor.a, b: self * factor.b },
    total: { a: (base.get(name)?.total ?? 0) * factor.a, b: total * factor.b },
  }));
}
