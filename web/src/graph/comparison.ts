/** Puts the two sides of a diff on one scale. A is the base, and B the other side. */

import type { Covered, Diff, DiffNode, FrameKind } from '../api/types';
import { hull, length, observed } from '../model/range';
import { rate } from '../model/rates';
import { functionTimes } from './functions';
import type { Tree } from './tree';

/** `rate` divides a side by the length of its range, and `share` by its own total. */
export type Scale = 'rate' | 'share';

export interface Pair<T = number> {
  a: T;
  b: T;
}

export interface Ranges {
  asked: Pair<Covered>;
  /** From a side's first window to its last. */
  covered: Pair<Covered>;
  /** What its rates are taken over. */
  spans: Pair<Covered>;
}

/**
 * A side is not divided by what it covers: one that ran in only a few windows would seem to have run all along. Sides
 * that asked for the same range share one span.
 */
export function rangesOf(diff: Diff, asked: Pair<Covered>, now: number): Ranges {
  const covered = {
    a: { from: diff.base_from, until: diff.base_until, duration: diff.base_duration },
    b: { from: diff.from, until: diff.until, duration: diff.duration },
  };
  const [a, b] = [observed(covered.a, asked.a, now), observed(covered.b, asked.b, now)];
  const isSame = asked.a.from === asked.b.from && asked.a.until === asked.b.until;
  const spanOf = (side: Covered, own: Covered): Covered => {
    const span = isSame ? hull(a, b) : own;
    const [average, no_duration] = [diff.average, diff.no_duration ?? diff.base_no_duration];
    if (average ?? no_duration) return { ...span, average, no_duration };
    return side.duration ? { ...span, duration: length(span) + side.duration - length(side) } : span;
  };
  return { asked, covered, spans: { a: spanOf(covered.a, a), b: spanOf(covered.b, b) } };
}

/** Whether totals that have no rate were gathered over ranges of different lengths. Lone uploads take no time. */
export function isUneven(diff: Diff, { covered, spans }: Ranges): boolean {
  const hasTime = Math.max(length(covered.a), length(covered.b)) > 1;
  return Boolean(diff.no_duration ?? diff.base_no_duration) && hasTime && length(spans.a) !== length(spans.b);
}

/** What each side's values are multiplied by. */
export function factors(diff: Diff, scale: Scale, { spans }: Ranges): Pair {
  if (scale === 'share')
    return { a: diff.base_total && 1 / diff.base_total, b: diff.total && 1 / diff.total };
  return { a: rate(1, spans.a, diff.unit), b: rate(1, spans.b, diff.unit) };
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
