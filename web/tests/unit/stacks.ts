import type { GraphNode } from '../../src/api/types';
import { grow } from '../../src/graph/tree';

export type Stacks = [frames: string[], value: number][];

export function stacksOf(folded: Record<string, number>): Stacks {
  return Object.entries(folded).map(([stack, value]) => [stack.split(';'), value]);
}

/** Merges stacks as the server does. */
export function treeOf(stacks: Stacks) {
  const nodes: GraphNode[] = [];
  const add = (name: string, parent: number | null, own: Stacks, depth: number) => {
    const kind = parent === null || /^\[|=/.test(name) ? 'synthetic' : 'native';
    const self = sum(own.filter(([frames]) => frames.length === depth));
    const index = nodes.push({ name, kind, parent, total: sum(own), self }) - 1;
    for (const child of new Set(own.flatMap(([frames]) => frames.slice(depth, depth + 1)))) {
      add(
        child,
        index,
        own.filter(([frames]) => frames[depth] === child),
        depth + 1,
      );
    }
  };
  add('total', null, stacks, 0);
  return grow(nodes);
}

export function sum(stacks: Stacks): number {
  return stacks.reduce((total, [, value]) => total + value, 0);
}

/** Every stack of up to five of three functions, each with a weight of its own. */
export function everyStack(): Stacks {
  let level: string[][] = [[]];
  const all = Array.from(
    { length: 5 },
    () => (level = level.flatMap((it) => ['a', 'b', 'c'].map((name) => [...it, name]))),
  );
  return all.flat().map((frames, index) => [frames, 1 + ((index * 7919) % 101)]);
}
