/**
 * Names a job's likely bottleneck, in one sentence.
 *
 * The profile does not hold the job's edges, so the sentence never says which vertex holds up which. The job's time
 * must be that of its tasks' own threads, whole: only then is a busy share a share of the elapsed time.
 */

import type { Job, Operator, Subtask, Time, Vertex } from '../api/types';
import { ACTIVITIES, largest, mainWork, timeIn } from './activity';
import { counted, wholePercent } from './format';

/** From this share of its time on, a thread has little left to give. */
const SATURATED = 0.8;
const BACK_PRESSURED = 0.1;
/** A subtask with less than this share of the longest one's time was starting or ending, and proves nothing. */
const BRIEF = 0.1;

export interface Suspect {
  vertex: Vertex;
  /** Only if it alone is saturated, and its vertex as a whole is not. */
  subtask?: string;
  /** Only if it has most of the time that the sentence blames. */
  operator?: Operator;
  /** The time that the sentence describes. */
  time: Time;
}

export interface Verdict {
  text: string;
  suspect?: Suspect;
  /** The numbers neither show a bottleneck nor rule one out. */
  isUndecided?: true;
}

const NO_TIME: Verdict = { text: 'There is no time to judge by.', isUndecided: true };

const share = (part: number, time: Time) => (time.total > 0 ? part / time.total : 0);
const busy = (time: Time) => share(time.busy, time);
/** A wait without a stack may as well be a wait for input. */
const sureWork = (time: Time) => time.busy - timeIn(time, 'unknown');
const surelyBusy = (time: Time) => share(sureWork(time), time);
const backPressure = ({ time }: Vertex) => share(timeIn(time, 'backpressure'), time);
const isSource = ({ vertex }: Vertex) => vertex?.startsWith('Source: ') ?? false;
const named = (name: string | null) => `“${name ?? 'unnamed'}”`;

/** `[other]` stands for any number of subtasks. */
export function singleSubtasks({ subtasks }: { subtasks: Subtask[] }): Subtask[] {
  return subtasks.filter(({ subtask }) => subtask !== '[other]');
}

export function judge(job: Job): Verdict {
  const vertices = job.vertices.filter((it) => it.vertex !== null || it.vertex_id !== null);
  if (vertices.length > 0) return judgeVertices(vertices);
  return job.vertices[0] ? judgeStages(job.vertices[0]) : NO_TIME;
}

function judgeVertices(vertices: Vertex[]): Verdict {
  const threads = (vertex: Vertex): { time: Time; subtask?: string }[] =>
    singleSubtasks(vertex).length > 0 ? singleSubtasks(vertex) : [{ time: vertex.time }];
  const longest = largest(vertices.flatMap(threads), (it) => it.time.total)?.time.total ?? 0;
  const candidates = vertices.flatMap((vertex): Suspect[] => {
    const lasting = threads(vertex).filter(({ time }) => time.total >= BRIEF * longest);
    const peak = largest(lasting, ({ time }) => surelyBusy(time));
    if (!peak) return [];
    const isAlone = surelyBusy(peak.time) >= SATURATED && surelyBusy(vertex.time) < SATURATED;
    return [isAlone ? { vertex, ...peak } : { vertex, time: vertex.time }];
  });
  const saturated = candidates.filter(({ time }) => surelyBusy(time) >= SATURATED);
  const pressed = vertices.filter((vertex) => backPressure(vertex) >= BACK_PRESSURED);

  // Nothing is upstream of a source, so it cannot be the cause of back pressure.
  const explainsPressure = ({ vertex }: Suspect) => !isSource(vertex) && pressed.some((it) => it !== vertex);
  const suspect = largest(saturated, (it) => Number(explainsPressure(it)) + surelyBusy(it.time));
  if (!suspect) return acquit(candidates, pressed);
  return accuse(
    suspect,
    saturated.length - 1,
    pressed.filter((it) => it !== suspect.vertex),
  );
}

function accuse(suspect: Suspect, rivals: number, pressed: Vertex[]): Verdict {
  const { vertex, subtask, time } = suspect;
  const work = mainWork(time)?.activity ?? 'running';
  const timeOf = (it: Operator) => {
    const own = subtask === undefined ? it.time : it.subtasks.find((one) => one.subtask === subtask)?.time;
    return own ? timeIn(own, work) : 0;
  };
  const operator = vertex.operators.find((it) => it.operator !== null && timeOf(it) > timeIn(time, work) / 2);

  const who = subtask === undefined ? named(vertex.vertex) : `Subtask ${subtask} of ${named(vertex.vertex)}`;
  let text = `${who} is the likely bottleneck: it is busy ${wholePercent(busy(time))} of the time`;
  if (subtask !== undefined) {
    const rest = wholePercent(vertex.time.busy - time.busy, vertex.time.total - time.total);
    text += ` (the rest of its vertex ${rest})`;
  }
  text += ` and spends ${wholePercent(timeIn(time, work), time.total)} ${ACTIVITIES[work].phrase}`;
  if (operator && operator.operator !== vertex.vertex) text += `, mostly in ${named(operator.operator)}`;
  if (pressed.length > 0) text += `, while ${describePressure(pressed)}`;
  if (isSource(vertex) && !['running', 'cpu', 'throttled', 'gc'].includes(work)) {
    text += '; as a source, it may only be waiting for input';
  }
  if (rivals > 0) {
    text += `; ${counted(rivals, 'other vertex', 'other vertices')} also ${rivals === 1 ? 'has' : 'have'}`;
    text += ` a subtask that is at least ${wholePercent(SATURATED)} busy`;
  }
  return { text: `${text}.`, suspect: { ...suspect, operator } };
}

function describePressure(pressed: Vertex[]): string {
  const worst = largest(pressed, backPressure);
  const most = wholePercent(worst ? backPressure(worst) : 0);
  return pressed.length === 1
    ? `${named(worst?.vertex ?? null)} is back-pressured ${most} of the time`
    : `${pressed.length} vertices are back-pressured, the worst ${most} of the time`;
}

function unexplained(name: string, time: Time): Verdict {
  const unknown = wholePercent(timeIn(time, 'unknown'), time.total);
  const text = `No bottleneck can be named: ${name} spends ${unknown} of the time ${ACTIVITIES.unknown.phrase}, which may be a wait for input.`;
  return { text, isUndecided: true };
}

function acquit(candidates: Suspect[], pressed: Vertex[]): Verdict {
  const top = largest(candidates, ({ time }) => busy(time));
  if (!top) return NO_TIME;
  const [name, { time }] = [named(top.vertex.vertex), top];
  if (busy(time) >= SATURATED) return unexplained(name, time);
  const busiest = `the busiest vertex, ${name}, is busy ${wholePercent(busy(time))} of the time`;
  if (pressed.length === 0) return { text: `No bottleneck shows in this range: ${busiest}.` };
  const text = `No bottleneck shows here: ${busiest}, yet ${describePressure(pressed)}, so the cause may be short bursts, the network, or a task that is not in this profile.`;
  return { text, isUndecided: true };
}

/** A stage has a thread only while it has work, so being saturated is not enough: its share of the work decides. */
function judgeStages(vertex: Vertex): Verdict {
  const operators = vertex.operators.filter((it) => it.operator !== null);
  const most = largest(operators, ({ time }) => time.busy)?.time.busy ?? 0;
  const lasting = operators.filter(({ time }) => time.busy >= BRIEF * most);
  const busiest = largest(lasting, ({ time }) => busy(time));
  if (!busiest) {
    const text = `No bottleneck can be named: the job’s threads are busy ${wholePercent(busy(vertex.time))} of the time, but none of it carries a vertex or an operator.`;
    return { text, isUndecided: true };
  }

  const saturated = operators.filter(({ time }) => surelyBusy(time) >= SATURATED);
  const operator = largest(saturated, ({ time }) => sureWork(time));
  if (!operator || !lasting.includes(operator)) {
    const [name, { time }] = [named(busiest.operator), busiest];
    if (busy(time) >= SATURATED) return unexplained(name, time);
    return {
      text: `No bottleneck shows in this range: the busiest operator, ${name}, is busy ${wholePercent(busy(time))} of its time.`,
    };
  }

  const workOf = (some: Operator[]) => some.reduce((sum, { time }) => sum + sureWork(time), 0);
  const [name, { time }] = [named(operator.operator), operator];
  const part = `${wholePercent(sureWork(time), workOf(operators))} of the operators’ busy time`;
  const work = mainWork(time)?.activity ?? 'running';
  const how = `is busy ${wholePercent(busy(time))} of its time and spends ${wholePercent(timeIn(time, work), time.total)} ${ACTIVITIES[work].phrase}`;
  if (sureWork(time) <= workOf(saturated) / 2) {
    return { text: `No operator dominates: the largest, ${name}, has ${part}, ${how}.` };
  }
  const text =
    operators.length === 1
      ? `${name}, the only operator in this range, ${how}.`
      : `${name} is the likely bottleneck: it has ${part}, ${how}.`;
  return { text, suspect: { vertex, operator, time } };
}
