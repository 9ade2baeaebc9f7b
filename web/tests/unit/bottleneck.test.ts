import { expect, test } from 'vitest';
import type { Time, Vertex } from '../../src/api/types';
import { judge } from '../../src/model/bottleneck';

type Spent = Record<string, number>;

function time(...parts: Spent[]): Time {
  const all: Spent = {};
  for (const [name, value] of parts.flatMap(Object.entries)) all[name] = (all[name] ?? 0) + value;
  const { running, ...waits } = all;
  const total = Object.values(all).reduce((sum, value) => sum + value);
  return { total, busy: total - (all.idle ?? 0) - (all.backpressure ?? 0), states: { running }, waits };
}

function vertex(name: string | null, subtasks: Spent[], operators: Record<string, Spent> = {}): Vertex {
  return {
    vertex: name,
    vertex_id: name,
    time: time(...subtasks),
    skew: null,
    subtasks: subtasks.map((spent, index) => ({ subtask: String(index), time: time(spent) })),
    operators: Object.entries(operators).map(([operator, spent]) => ({
      operator,
      time: time(spent),
      skew: null,
      subtasks: [],
    })),
  };
}

const verdict = (...vertices: Vertex[]) =>
  judge({ job: 'J', job_id: '1', time: time({ running: 1 }), vertices });

test('a saturated vertex is named with its reason, its operator and the back pressure', () => {
  const chain = vertex('Chain', [{ running: 25, network: 70, idle: 5 }], {
    Parse: { running: 25 },
    Fetch: { network: 70 },
  });
  expect(verdict(vertex('Read', [{ running: 40, backpressure: 60 }]), chain).text).toBe(
    '“Chain” is the likely bottleneck: it is busy 95% of the time and spends 70% blocked on the network, mostly in “Fetch”, while “Read” is back-pressured 60% of the time.',
  );
});

test('no operator is blamed that lacks most of the time', () => {
  const { text, suspect } = verdict(
    vertex('Chain', [{ running: 100 }], { A: { running: 50 }, B: { running: 50 } }),
  );
  expect(text).toBe(
    '“Chain” is the likely bottleneck: it is busy 100% of the time and spends 100% running on a CPU.',
  );
  expect(suspect?.operator).toBeUndefined();
});

test('one hot subtask is found in a vertex that is mostly idle', () => {
  expect(
    verdict(
      vertex('Sum', [
        { running: 10, idle: 90 },
        { throttled: 68, running: 30, idle: 2 },
        { running: 20, idle: 80 },
      ]),
    ).text,
  ).toBe(
    'Subtask 1 of “Sum” is the likely bottleneck: it is busy 98% of the time (the rest of its vertex 15%) and spends 68% throttled by its CPU limit.',
  );
});

test('a source does not explain back pressure, but is mentioned', () => {
  const { text } = verdict(
    vertex('Source: A', [{ timer: 100 }]),
    vertex('Map', [{ backpressure: 100 }]),
    vertex('Sink', [{ disk: 90, idle: 10 }]),
  );
  expect(text).toMatch(/^“Sink” is .*; 1 other vertex also has a subtask that is at least 80% busy\.$/);
  expect(verdict(vertex('Source: A', [{ network: 100 }])).text).toContain('it may only be waiting for input');
});

test('a job with time to spare has no bottleneck, even if a subtask was busy for a moment', () => {
  expect(verdict(vertex('Map', [{ running: 30, idle: 65 }, { running: 5 }]))).toEqual({
    text: 'No bottleneck shows in this range: the busiest vertex, “Map”, is busy 35% of the time.',
  });
});

test('back pressure without a busy vertex blames nobody', () => {
  const { text, suspect } = verdict(
    vertex('A', [{ running: 20, backpressure: 80 }]),
    vertex('B', [{ idle: 100 }]),
  );
  expect(text).toContain('is busy 20% of the time, yet “A” is back-pressured 80% of the time');
  expect(suspect).toBeUndefined();
});

test('waits without a known reason are no evidence', () => {
  const { text, suspect } = verdict(vertex('A', [{ unknown: 90, running: 10 }]));
  expect(text).toContain('spends 90% of the time blocked for an unknown reason');
  expect(suspect).toBeUndefined();
});

const withoutVertices = (operators: Record<string, Spent>) =>
  verdict(vertex(null, Object.values(operators), operators));

test('stages are judged by their shares of the work', () => {
  const stages = (operators: Record<string, Spent>) => withoutVertices(operators).text;
  expect(stages({ 'stage 1': { running: 25 }, 'stage 2': { running: 15, disk: 60 } })).toBe(
    '“stage 2” is the likely bottleneck: it has 75% of the operators’ busy time, is busy 100% of its time and spends 80% blocked on a disk.',
  );
  expect(stages({ a: { running: 40 }, b: { running: 30 }, c: { running: 30 } })).toMatch(
    /^No operator dominates: the largest, “a”, has 40%/,
  );
});

test('idle operators are no bottleneck, even beside one that was busy for a moment', () => {
  const idle = { a: { running: 30, idle: 970 }, b: { running: 10, idle: 990 } };
  const text = 'No bottleneck shows in this range: the busiest operator, “a”, is busy 3% of its time.';
  expect(withoutVertices(idle)).toEqual({ text });
  expect(withoutVertices({ a: idle.a })).toEqual({ text });
  expect(withoutVertices({ ...idle, brief: { running: 1 } })).toEqual({ text });
});

test('a saturated operator is named before a larger pool with time to spare', () => {
  const { suspect } = withoutVertices({ pool: { running: 300, idle: 700 }, writer: { disk: 100 } });
  expect(suspect?.operator?.operator).toBe('writer');
});

test('an operator’s waits without a known reason decide nothing', () => {
  const { suspect, isUndecided } = withoutVertices({
    a: { unknown: 99, running: 1 },
    b: { running: 2, idle: 98 },
  });
  expect([suspect, isUndecided]).toEqual([undefined, true]);
});

test('a busy job without vertices or operators cannot be judged', () => {
  expect(verdict(vertex(null, [{ running: 100 }]))).toEqual({
    text: 'No bottleneck can be named: the job’s threads are busy 100% of the time, but none of it carries a vertex or an operator.',
    isUndecided: true,
  });
});
