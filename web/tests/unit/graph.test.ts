import { expect, test } from 'vitest';
import type { Diff } from '../../src/api/types';
import { type Box, visibleBoxes } from '../../src/graph/boxes';
import { factors, grade, rangesOf } from '../../src/graph/comparison';
import { callsOf, functionTimes } from '../../src/graph/functions';
import { markedTime, matchedTime, matching, namesMatching } from '../../src/graph/search';
import { everyStack, stacksOf, sum, treeOf } from './stacks';

const stacks = everyStack();
const tree = treeOf(stacks);
const pattern = (search: string) => (name: string) => namesMatching(search, [name]).has(name);
const where = (holds: (frames: string[]) => boolean) => sum(stacks.filter(([frames]) => holds(frames)));

test('a search counts each stack once, however many of its frames match', () => {
  const expected = where((frames) => frames.includes('a') || frames.includes('b'));
  expect(matchedTime(tree, matching(tree, pattern('/^[AB]$/')))).toEqual({ least: expected, most: expected });
});

test('a search takes text literally, and never matches the root', () => {
  expect(['a$B.c', 'a$Bxc'].map(pattern('$b.c'))).toEqual([true, false]);
  expect(matching(tree, pattern('total')).size).toBe(0);
});

test('pruned frames widen a share only where they could hide a match', () => {
  const pruned = treeOf(
    stacksOf({ 'm;hit;[other]': 5, 'm;[other]': 20, '[other]': 3, '[truncated];x': 7, m: 65 }),
  );
  expect(matchedTime(pruned, matching(pruned, pattern('hit')))).toEqual({ least: 5, most: 28 });
  expect(markedTime(pruned, '[truncated]')).toEqual({ least: 7, most: 10 });
});

test.each(['a', 'b', 'c'])('the times, callers and callees of %s agree with the stacks', (name) => {
  const [total, self] = [where((frames) => frames.includes(name)), where((frames) => frames.at(-1) === name)];
  expect(functionTimes(tree).get(name)).toMatchObject({ total, self });

  const calls = callsOf(tree, name);
  const others = ['a', 'b', 'c'].filter((it) => it !== name);
  const by = (neighbour: (frames: string[]) => string) =>
    Object.fromEntries(
      others.map((it) => [it, where((frames) => frames.includes(name) && neighbour(frames) === it)]),
    );
  const sums = (list: typeof calls.callers) => Object.fromEntries(list.map((it) => [it.name, it.value]));
  expect(calls).toMatchObject({ total, self });
  expect(sums(calls.callees)).toEqual(by((frames) => frames[frames.lastIndexOf(name) + 1]));
  expect(sums(calls.callers)).toEqual({
    ...by((frames) => frames[frames.indexOf(name) - 1]),
    '[start of stack]': where((frames) => frames[0] === name),
  });
});

test('labels and pruned frames are not functions', () => {
  expect([...functionTimes(treeOf(stacksOf({ 'task=t;f;[other]': 1 }))).keys()]).toEqual(['f']);
});

test('a frame keeps its id when the graph around it changes', () => {
  const ids = (folded: Record<string, number>) =>
    treeOf(stacksOf(folded))
      .frames.filter((it) => it.node.name === 'f')
      .map((it) => it.id);
  const [other, same] = ids({ 'a;f': 5, 'm;f': 9 });
  expect(ids({ 'm;f': 1 })).toEqual([same]);
  expect(other).not.toBe(same);
});

test('boxes keep their places below the first row, and narrow siblings merge', () => {
  const cut = treeOf(stacksOf({ a: 100, 'b;x': 300, 'b;y': 1, 'b;z': 1, b: 98, 'c;w;deep': 500 }));
  const { children = [] } = visibleBoxes(cut, { focus: cut.root, firstRow: 2, rows: 1, pixels: 100 });
  const written = ({ frames, value, children }: Box) => [
    frames.map((it) => it.node.name).join(),
    value,
    children,
  ];
  expect(children.map(written)).toEqual(
    [
      ['', 100],
      ['x', 300],
      ['y,z', 2],
      ['', 98],
      ['w', 500],
    ].map((it) => [...it, undefined]),
  );
});

const diff: Diff = {
  unit: 'nanoseconds',
  nodes: [],
  total: 2e9,
  from: 0,
  until: 40_000,
  base_total: 8e9,
  base_from: 30_000,
  base_until: 50_000,
};

const range = (from: number, until: number) => ({ from: from * 1000, until: until * 1000 });
const LATER = 1e9;

test('a comparison divides each side by the range asked for, or by its own total', () => {
  // A ran for a tenth of its range. Over what they cover, B would seem an eighth of A, and not more than it.
  const ranges = rangesOf(diff, { a: range(0, 200), b: range(0, 40) }, LATER);
  const { a, b } = factors(diff, 'rate', ranges);
  expect(8e9 * a).toBeCloseTo(0.04, 9);
  expect(2e9 * b).toBeCloseTo(0.05, 9);
  expect(factors(diff, 'share', ranges)).toEqual({ a: 1 / 8e9, b: 1 / 2e9 });
});

test('a side’s range ends with the last window that has arrived, and grows to what it covers', () => {
  const { spans } = rangesOf(diff, { a: range(35, 36), b: range(0, 900) }, 62_000);
  expect(spans).toEqual({ a: range(30, 50), b: range(0, 50) });
});

test('sides of the same range share one length, though one ran for less of it', () => {
  const ranges = rangesOf(diff, { a: range(0, 41), b: range(0, 41) }, LATER);
  expect(factors(diff, 'rate', ranges)).toEqual({ a: 1 / 50e9, b: 1 / 50e9 });
});

test('a change has the same strength in both directions', () => {
  const grades = [
    [0, 0],
    [100, 96],
    [100, 90],
    [90, 100],
    [100, 70],
    [0, 1],
    [1, 0],
  ].map(([a, b]) => grade({ a, b }));
  expect(grades).toEqual([0, 0, -1, 1, -2, 3, -3]);
});
