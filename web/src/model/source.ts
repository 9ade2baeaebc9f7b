/** From a frame's file to the source. */

import type { FrameKind, Spot } from '../api/types';

const PLACEHOLDER = /\{([^{}]+)\}/g;
const OF_A_LINE = ['path', 'file', 'line', 'build'];
/** Lines without time that are shown around one that has some. */
const CONTEXT = 2;

export function baseName(file: string): string {
  return file.split(/[/\\]/).at(-1) ?? '';
}

/** The labels that a template needs. */
export function labelsIn(template: string): string[] {
  return [...template.matchAll(PLACEHOLDER)]
    .map(([, name = '']) => name)
    .filter((it) => !OF_A_LINE.includes(it));
}

/** A class knows only its file's name, and lies in its package's folder. */
function pathOf({ name, kind }: { name: string; kind: FrameKind }, file: string): string {
  const folders = kind === 'java' && !file.includes('/') ? name.split('.').slice(0, -2) : [];
  return [...folders, file].join('/').replace(/^\/+/, '');
}

/** Gives nothing if a value is missing. What is filled in cannot leave its place in the address. */
export function sourceLink(
  template: string,
  frame: Spot & { name: string; kind: FrameKind },
  labels: ReadonlyMap<string, string>,
): string | undefined {
  const { file = '', line, build = '' } = frame;
  const own = { path: file && pathOf(frame, file), file: baseName(file), line: String(line ?? ''), build };
  const values = new Map([...labels, ...Object.entries(own)]);
  const parts = (name: string) =>
    (values.get(name) ?? '').split('/').filter((it) => !['', '.', '..'].includes(it));
  if ([...template.matchAll(PLACEHOLDER)].some(([, name = '']) => parts(name).length === 0)) return undefined;
  return template.replace(PLACEHOLDER, (_, name: string) => parts(name).map(encodeURIComponent).join('/'));
}

/** The lines that have time, with their neighbours among the `length` of the source. */
export function withContext(lines: number[], length: number): number[] {
  const around = (line: number) =>
    Array.from({ length: 2 * CONTEXT + 1 }, (_, index) => line - CONTEXT + index);
  const near = lines.flatMap(around).filter((it) => it >= 1 && it <= length);
  return [...new Set([...lines, ...near])].sort((a, b) => a - b);
}

/** Without the indentation that all of them have, as the table is narrow. */
export function dedented(lines: string[]): string[] {
  const spaced = lines.map((it) => it.replaceAll('\t', '  '));
  const shared = Math.min(...spaced.map((it) => it.search(/\S/)).filter((it) => it >= 0));
  return spaced.map((it) => it.slice(shared));
}
