/** Cuts a graph down to the boxes that can be seen, so that drawing costs the same whatever its size. */

import type { GraphNode } from '../api/types';
import { children, type Frame, type Tree } from './tree';

export interface Box<N extends GraphNode = GraphNode> {
  value: number;
  /** One frame; or a run of siblings that are too narrow to tell apart; or none, in a gap. */
  frames: Frame<N>[];
  isRun?: boolean;
  children?: Box<N>[];
}

export interface Viewport<N extends GraphNode> {
  /** The frame that has the full width, as do its callers. */
  focus: Frame<N>;
  firstRow: number;
  rows: number;
  pixels: number;
}

const MIN_PIXELS = 2;
const MAX_BOXES = 2000;

/** The root is a gap, one row above the first. */
export function visibleBoxes<N extends GraphNode>(tree: Tree<N>, viewport: Viewport<N>): Box<N> {
  for (let pixels = MIN_PIXELS; ; pixels *= 1.5) {
    const { root, count } = cut(tree, viewport, (viewport.focus.width * pixels) / viewport.pixels);
    if (count <= MAX_BOXES || pixels > viewport.pixels) return root;
  }
}

function cut<N extends GraphNode>(tree: Tree<N>, { focus, firstRow, rows }: Viewport<N>, narrowest: number) {
  const root: Box<N> = { value: focus.width, frames: [] };
  let [count, edge] = [0, focus.left];
  const place = (box: Box<N>, depth: number, left: number, parent: Box<N>) => {
    if (depth < firstRow || depth >= firstRow + rows) return parent;
    parent.children ??= [];
    if (depth === firstRow) {
      if (left > edge) parent.children.push({ value: left - edge, frames: [] });
      edge = left + box.value;
    }
    parent.children.push(box);
    count++;
    return box;
  };

  const callers: Frame<N>[] = [];
  for (let caller = focus.parent; caller; caller = caller.parent) callers.unshift(caller);
  const above = callers.reduce(
    (parent, caller) => place({ value: focus.width, frames: [caller] }, caller.depth, focus.left, parent),
    root,
  );

  const pending: [Box<N>, Box<N>][] = [[{ value: focus.width, frames: [focus] }, above]];
  for (let next = pending.pop(); next; next = pending.pop()) {
    const [box, parent] = next;
    const [frame = focus] = box.frames;
    const placed = place(box, frame.depth, frame.left, parent);
    if (box.isRun || frame.depth + 1 >= firstRow + rows) continue;
    for (const child of row(children(tree, frame), narrowest).reverse()) pending.push([child, placed]);
  }
  return { root, count };
}

function row<N extends GraphNode>(siblings: Frame<N>[], narrowest: number): Box<N>[] {
  const boxes: Box<N>[] = [];
  for (const frame of siblings) {
    const [last, isRun] = [boxes.at(-1), frame.width < narrowest];
    if (isRun && last?.isRun) {
      last.value += frame.width;
      last.frames.push(frame);
    } else {
      boxes.push({ value: frame.width, frames: [frame], isRun });
    }
  }
  return boxes;
}

/** The number of rows that have a box under this focus. */
export function rowCount({ frames }: Tree, focus: Frame, pixels: number): number {
  const narrowest = (focus.width * MIN_PIXELS) / pixels;
  const shown = frames.slice(focus.index, focus.end).filter((it) => (it.parent ?? it).width >= narrowest);
  return 1 + shown.reduce((deepest, { depth }) => Math.max(deepest, depth), focus.depth);
}
