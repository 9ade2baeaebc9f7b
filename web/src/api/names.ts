/** Finds what a bare word may mean. */

import { write } from '../model/selector';
import { labelValues, type Scope } from './client';

export const NAMED_BY = { service_name: 'Service', job: 'Job', pod: 'Pod' };

export interface Named {
  label: keyof typeof NAMED_BY;
  value: string;
  query: string;
}

export async function loadNames(range: Scope | null, signal: AbortSignal): Promise<Named[]> {
  if (!range) return [];
  const lists = (Object.keys(NAMED_BY) as Named['label'][]).map(async (label) =>
    (await labelValues(label, range, signal)).map((value) => ({
      label,
      value,
      query: write([{ name: label, operator: '=', value }]),
    })),
  );
  return (await Promise.all(lists)).flat();
}

export function namesWith(names: Named[], word: string): Named[] {
  return names.filter(({ value }) => value.toLowerCase().includes(word.trim().toLowerCase()));
}
