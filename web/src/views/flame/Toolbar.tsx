/** The controls that the flame graph and the comparison share. */

import type { ComponentChildren } from 'preact';
import { labelNames, storedTypes } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import { visible } from '../../model/format';
import { isImported, OWN_TYPES, typeTitle } from '../../model/types';
import { PatternInput, Pick, SearchInput, Switch } from '../../parts/controls';
import { change, type Place, scopeOf, usePlace } from '../../place';

const ALWAYS = ['on_cpu', 'off_cpu', 'full'];
const PAIRS = ['task,wait', 'state,wait', 'vertex,operator'];

export function Toolbar({ children }: { children?: ComponentChildren }) {
  const place = usePlace();
  const { capture, type } = place;
  const stored = useAnswer(storedTypes, scopeOf(place)).data ?? [];
  // A capture has no list of its own, and its threads have the labels that they have in the history.
  const labels =
    useAnswer(labelNames, { ...scopeOf(place), type: capture ? undefined : (type ?? 'on_cpu') }).data ?? [];
  const own = OWN_TYPES.filter((it) => ALWAYS.includes(it) || stored.includes(it) || it === type || capture);
  const imported = capture ? [] : stored.filter(isImported);
  const groupings = [
    ...labels,
    ...PAIRS.filter((pair) => pair.split(',').every((it) => labels.includes(it))),
  ].sort();
  const pick = (label: string, name: keyof Place, value: string, choices: (readonly [string, string])[]) => (
    <Pick
      label={label}
      value={value}
      choices={choices}
      onPick={(it) => change({ [name]: it, zoom: undefined })}
    />
  );
  return (
    <div class="toolbar">
      <Switch label="Type" name="type" choices={own.map((it) => [it, typeTitle(it)])} />
      {imported.length > 0 &&
        pick('Uploaded', 'type', imported.find((it) => it === type) ?? '', [
          ['', 'none'],
          ...imported.map((it) => [it, visible(typeTitle(it, imported))] as const),
        ])}
      {pick('Group by', 'group_by', place.group_by ?? '', [
        ['', 'nothing'],
        ...groupings.map((it) => [it, visible(it.replaceAll(',', ', '))] as const),
      ])}
      <div class="field">
        <SearchInput />
        <PatternInput name="focus" label="Focus on" title="Keeps only the stacks with such a frame" />
        <PatternInput
          name="hide"
          label="Hide"
          title="Takes such frames out, and gives their time to their callers"
        />
      </div>
      {children}
    </div>
  );
}
