/** The selectors of a job and of its parts. */

import type { JobName, Vertex } from '../api/types';
import { and, narrow, parse, without } from './selector';

const WITHIN_A_JOB = [
  'vertex',
  'vertex_id',
  'operator',
  'subtask',
  'task',
  'role',
  'state',
  'wait',
  'woken_by',
  'held_by',
  'lock',
  'peer',
  'activity',
  'codegen_id',
  'plan_operator',
];

/** A thread with one of these runs no task. Any other `role` is a user's own label. */
const ROLES = 'checkpoint|driver|gc|helper|jit|python|state';

/** A verdict is of the whole job, and would not fit the figures of a part of it. */
export function canBeJudged(selector: string | undefined): boolean {
  return parse(selector)?.every(({ name }) => !WITHIN_A_JOB.includes(name)) ?? false;
}

export function wholeJobs(selector: string | undefined): string | undefined {
  return without(selector, WITHIN_A_JOB);
}

export function allJobs(selector: string | undefined): string | undefined {
  return without(selector, [...WITHIN_A_JOB, 'job', 'job_id']);
}

export function ofJob(selector: string | undefined, { job, job_id }: JobName): string | undefined {
  return narrow(selector, { job, job_id });
}

export function ofVertex(selector: string | undefined, { vertex, vertex_id }: Vertex): string | undefined {
  return narrow(selector, vertex_id === null ? { vertex, vertex_id } : { vertex_id });
}

export function ownThreads(selector: string | undefined): string | undefined {
  return and(selector, { name: 'role', operator: '!~', value: ROLES });
}

export function helperThreads(selector: string | undefined): string | undefined {
  return and(selector, { name: 'role', operator: '=~', value: ROLES });
}

export function isSameJob(one: JobName, other: JobName): boolean {
  return one.job === other.job && one.job_id === other.job_id;
}

export function jobTitle({ job, job_id }: JobName): string {
  return job ?? (job_id === null ? 'Operators without a job' : 'Unnamed job');
}

export function vertexTitle({ vertex, vertex_id }: Vertex): string {
  return vertex ?? vertex_id ?? 'All operators';
}
