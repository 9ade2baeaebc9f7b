/** A graph's time by function. Every sum counts a stack once, so recursion multiplies nothing. */

import type { FrameKind, FunctionTime, GraphNode, LineTime, Spot } from '../api/types';
import { type Frame, grow, isHeading, isPruned, type Tree } from './tree';

export function functionTimes<N extends GraphNode>(
  { frames }: Tree<N>,
  value: (node: N) => { self: number; total: number } = (node) => node,
): Map<string, FunctionTime> {
  const times = new Map<string, FunctionTime>();
  /** Where the subtree of each function's latest outermost call ends. */
  const countedUntil = new Map<string, number>();
  for (const frame of frames.filter((it) => !isHeading(it) && !isPruned(it))) {
    const [{ name, kind }, { self, total }] = [frame.node, value(frame.node)];
    const time = times.get(name) ?? { name, kind, self: 0, total: 0 };
    times.set(name, time);
    time.self += self;
    if (frame.index >= (countedUntil.get(name) ?? 0)) {
      time.total += total;
      countedUntil.set(name, frame.end);
    }
  }
  return times;
}

/** The time at each line of a function, in a graph that is split by line. */
export function lineTimes(nodes: GraphNode[], name: string): LineTime[] {
  const key = ({ build, file, line }: Spot) => JSON.stringify({ build, file, line });
  const renamed = nodes.map((node) => ({ ...node, name: node.name === name ? key(node) : '' }));
  const times = [...functionTimes(grow(renamed)).values()].filter((it) => it.name !== '');
  return times.map(({ name, self, total }) => ({ ...(JSON.parse(name) as Spot), self, total }));
}

export interface Neighbour {
  name: string;
  kind: FrameKind;
  value: number;
  /** Whether it has callers and callees of its own. */
  isFunction: boolean;
}

export interface Calls {
  total: number;
  self: number;
  /** Of each stack's outermost call. They add up to `total`. */
  callers: Neighbour[];
  /** Of each stack's innermost call. With `self` they add up to `total`. */
  callees: Neighbour[];
}

export function callsOf({ frames }: Tree, name: string): Calls {
  const [callers, callees] = [new Map<string, Neighbour>(), new Map<string, Neighbour>()];
  const credit = (sums: Map<string, Neighbour>, frame: Frame, value: number) => {
    const { name, kind } = isHeading(frame)
      ? ({ name: '[start of stack]', kind: 'synthetic' } as const)
      : frame.node;
    const isFunction = !isHeading(frame) && !isPruned(frame);
    sums.set(name, { name, kind, isFunction, value: (sums.get(name)?.value ?? 0) + value });
  };
  /** For each frame at or below a call: the innermost call itself, or the frame right below that. */
  const through = new Map<Frame, Frame>();
  const isCall = (frame: Frame) => frame.node.name === name && !isHeading(frame);
  let [total, self] = [0, 0];
  for (const frame of frames) {
    const { parent, node } = frame;
    const above = parent && through.get(parent);
    if (parent && isCall(frame)) {
      through.set(frame, frame);
      self += node.self;
      if (above) continue;
      total += node.total;
      credit(callers, parent, node.total);
    } else if (above) {
      const callee = isCall(above) ? frame : above;
      through.set(frame, callee);
      credit(callees, callee, node.self);
    }
  }
  const ranked = (sums: Map<string, Neighbour>) =>
    [...sums.values()].filter((it) => it.value > 0).sort((a, b) => b.value - a.value);
  return { total, self, callers: ranked(callers), callees: ranked(callees) };
}
