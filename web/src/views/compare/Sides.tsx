/** Chooses the two sides of a comparison. */

import { labelValues, type Scope } from '../../api/client';
import { serverTime } from '../../api/clock';
import { useAction, useAnswer } from '../../api/hooks';
import { visible } from '../../model/format';
import { rangeParams, resolveRange, settled, toWholeWindows } from '../../model/range';
import { narrow, valueOf, without } from '../../model/selector';
import { Pick } from '../../parts/controls';
import { ScopeForm } from '../../parts/ScopeBar';
import { Failure } from '../../parts/states';
import { change, changeLater, type Place, scopeOf, usePlace } from '../../place';

const HOUR = 3_600_000;
const SHIFTS = [
  ['The range before', undefined],
  ['An hour before', HOUR],
  ['A day before', 24 * HOUR],
  ['A week before', 168 * HOUR],
] as const;
const LABELS = ['subtask', 'pod', 'node'];

/** What the base does not set, it has from the other side. */
function baseOf({ query, from, until, base_query, base_from, base_until }: Place): Scope {
  const hasRange = (base_from ?? base_until) !== undefined;
  return {
    query: base_query ?? query,
    from: hasRange ? base_from : from,
    until: hasRange ? base_until : until,
  };
}

function loadValues({ label, query, ...range }: Scope & { label: string }, signal?: AbortSignal) {
  return labelValues(label, { ...range, query: without(query, [label]) }, signal);
}

/** Both ranges get fixed times, so that they stay as far apart. */
function earlier(place: Place, shift: number | undefined): Place {
  const asked = resolveRange(place.from, place.until, serverTime());
  if (!asked) throw new Error('B’s range cannot be shifted; give it as now-1h or 2026-01-31T03:12:00Z');
  const range = toWholeWindows(asked);
  // B would lack the windows that are still on their way, and A would not.
  if (range.from < settled(serverTime())) range.until = Math.min(range.until, settled(serverTime()));
  const by = shift ?? range.until - range.from;
  const base = rangeParams({ from: range.from - by, until: range.until - by });
  return {
    ...rangeParams(range),
    base_from: base.from,
    base_until: base.until,
    base_query: undefined,
    by: undefined,
  };
}

async function twoOf(place: Place, label: string): Promise<Place> {
  const values = await loadValues({ ...scopeOf(place), label });
  const b = values.find((it) => it === valueOf(place.query, label)) ?? values[1];
  const a = values.find((it) => it !== b);
  if (a === undefined || b === undefined)
    throw new Error(`B’s selector and range hold fewer than two values of ${label}`);
  const [base_query, query] = [a, b].map((value) => narrow(place.query, { [label]: value }));
  // Grouped by a label that the sides differ in, they would have no stack in common.
  const ungrouped = { group_by: undefined, zoom: undefined };
  return { by: label, query, base_query, base_from: undefined, base_until: undefined, ...ungrouped };
}

export function Sides() {
  const place = usePlace();
  const { run, error } = useAction();
  const button = (text: string, choose: (place: Place) => Place | Promise<Place>) => (
    <button key={text} onClick={() => run(() => changeLater(choose))}>
      {text}
    </button>
  );
  const setBase = ({ query, from, until }: Scope) => {
    const isSameRange = from === place.from && until === place.until;
    const range = isSameRange ? {} : { from: from ?? (until ? undefined : 'now-15m'), until: until ?? 'now' };
    change({
      base_query: query === place.query ? undefined : (query ?? '{}'),
      base_from: range.from,
      base_until: range.until,
    });
  };
  // A keeps its selector. It follows B's range only while it has none of its own.
  const setOther = (scope: Scope) =>
    change({ ...scope, ...(scope.query !== place.query && { base_query: baseOf(place).query ?? '{}' }) });
  return (
    <>
      <div class="toolbar">
        <div class="field" role="group" aria-label="Compare with">
          <span>Compare with</span>
          {SHIFTS.map(([text, shift]) => button(text, (it) => earlier(it, shift)))}
        </div>
        <div class="field" role="group" aria-label="Compare two">
          <span>or two</span>
          {LABELS.map((label) => button(`${label}s`, (it) => twoOf(it, label)))}
        </div>
      </div>
      {error && <Failure error={error} />}
      <Side name="A" scope={baseOf(place)} label={place.by} onApply={setBase} />
      <Side name="B" scope={scopeOf(place)} label={place.by} onApply={setOther} />
    </>
  );
}

interface SideProps {
  name: string;
  scope: Scope;
  label?: string;
  onApply: (scope: Scope) => void;
}

function Side({ name, scope, label, onApply }: SideProps) {
  return (
    <div class="compared" role="group" aria-label={`Side ${name}`}>
      <strong class={`side-${name}`}>{name}</strong>
      {label && <ValuePick scope={scope} label={label} onApply={onApply} />}
      <ScopeForm label={`Scope of ${name}`} scope={scope} onApply={onApply} />
    </div>
  );
}

function ValuePick({ scope, label, onApply }: Omit<SideProps, 'name'> & { label: string }) {
  const values = useAnswer(loadValues, { ...scope, label }).data ?? [];
  return (
    <Pick
      label={label}
      value={valueOf(scope.query, label) ?? ''}
      choices={values.map((value) => [value, visible(value)])}
      onPick={(value) => onApply({ ...scope, query: narrow(scope.query, { [label]: value }) })}
    />
  );
}
