/** The controls that the flame graph and the comparison share. */

import type { ComponentChildren } from 'preact';
import { get, type Scope } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import { Pick, SearchInput, Switch } from '../../parts/controls';
import { change, type Place, scopeOf, usePlace } from '../../place';

const TYPES = [
  ['on_cpu', 'On-CPU'],
  ['off_cpu', 'Off-CPU'],
  ['full', 'Full'],
] as const;
const GROUPINGS = [
  'task',
  'task,wait',
  'state,wait',
  'woken_by',
  'held_by',
  'lock',
  'peer',
  'operator',
  'vertex,operator',
  'subtask',
  'pod',
  'process',
  'node',
];

async function loadImportedTypes(scope: Scope | null, signal: AbortSignal): Promise<string[]> {
  if (!scope) return [];
  const { types } = await get<{ types: { id: string }[] }>('types', scope, signal);
  return types.map(({ id }) => id).filter((id) => !TYPES.some(([own]) => own === id));
}

export function Toolbar({ children }: { children?: ComponentChildren }) {
  const place = usePlace();
  const imported = useAnswer(loadImportedTypes, place.capture ? null : scopeOf(place)).data ?? [];
  const pick = (label: string, name: keyof Place, none: string, choices: string[], value = place[name]) => (
    <Pick
      label={label}
      value={value ?? ''}
      choices={[['', none], ...choices.map((it) => [it, it.replaceAll(',', ', ')] as const)]}
      onPick={(picked) => change({ [name]: picked, zoom: undefined })}
    />
  );
  return (
    <div class="toolbar">
      <Switch label="Type" name="type" choices={TYPES} />
      {imported.length > 0 &&
        pick('Other types', 'type', 'none', imported, imported.find((it) => it === place.type) ?? '')}
      {pick('Group by', 'group_by', 'nothing', GROUPINGS)}
      <SearchInput />
      {children}
    </div>
  );
}
