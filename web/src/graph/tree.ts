/** A flame graph as a flat list, depth first. Nothing here recurses, so depth is no limit. */

import type { GraphNode } from '../api/types';

export interface Frame<N extends GraphNode = GraphNode> {
  node: N;
  /** Its position in the list. Its subtree is `index..end`. */
  index: number;
  end: number;
  depth: number;
  parent?: Frame<N>;
  /** The place and the size of its box, in the graph's own unit. */
  left: number;
  width: number;
  /** A hash of its stack, which names it in the address whatever else the graph holds. */
  id: string;
}

export interface Tree<N extends GraphNode = GraphNode> {
  root: Frame<N>;
  frames: Frame<N>[];
}

const TRUNK = 0.8;

/** Two 32-bit multiplicative hashes side by side. */
function hash(text: string): string {
  let [a, b] = [0x811c9dc5, 0x9e3779b9];
  for (let index = 0; index < text.length; index++) {
    a = Math.imul(a ^ text.charCodeAt(index), 0x01000193);
    b = Math.imul(b ^ text.charCodeAt(index), 0x5bd1e995);
    b ^= b >>> 15;
  }
  return (a >>> 0).toString(36) + (b >>> 0).toString(36);
}

export function grow<N extends GraphNode>(nodes: N[], widthOf = (node: N) => node.total): Tree<N> {
  const frames: Frame<N>[] = [];
  const nextLeft: number[] = [];
  for (const [index, node] of nodes.entries()) {
    const parent = node.parent === null ? undefined : frames[node.parent];
    const [left, width] = [parent ? (nextLeft[parent.index] ?? 0) : 0, widthOf(node)];
    if (parent) nextLeft[parent.index] = left + width;
    nextLeft.push(left);
    const id = parent ? hash(`${parent.id} ${node.kind} ${node.name}`) : '';
    frames.push({
      node,
      index,
      end: index + 1,
      depth: parent ? parent.depth + 1 : 0,
      parent,
      left,
      width,
      id,
    });
  }
  for (const { parent, end } of [...frames].reverse()) {
    if (parent) parent.end = Math.max(parent.end, end);
  }
  if (!frames[0]) throw new Error('the graph has no root');
  return { root: frames[0], frames };
}

export function children<N extends GraphNode>({ frames }: Tree<N>, parent: Frame<N>): Frame<N>[] {
  const found = [];
  for (let next = frames[parent.index + 1]; next?.parent === parent; next = frames[next.end])
    found.push(next);
  return found;
}

/** The deepest frame that nearly all stacks pass through, leaving out what a runtime and the kernel do for it. */
export function trunkEnd<N extends GraphNode>({ root, frames }: Tree<N>): Frame<N> {
  const trunk = frames.filter(({ width }) => width > TRUNK * root.width);
  return (
    trunk.findLast(({ node }) => node.kind === 'java' || node.kind === 'python') ??
    trunk.findLast(({ node }) => node.kind !== 'kernel') ??
    root
  );
}

export function holds(outer: Frame, inner: Frame): boolean {
  return outer.index <= inner.index && inner.index < outer.end;
}

/** It stands for frames that the server left out. */
export function isPruned({ node }: Frame): boolean {
  return node.kind === 'synthetic' && node.name === '[other]';
}

/** The root, or a `label=value` below it. */
export function isHeading({ node, parent }: Frame): boolean {
  return !parent || (node.kind === 'synthetic' && node.name.includes('='));
}
