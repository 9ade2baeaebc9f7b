/** Chooses the two sides of a comparison. */

import { useMemo } from 'preact/hooks';
import { labelValues, type Scope } from '../../api/client';
import { serverTime } from '../../api/clock';
import { useAction, useAnswer } from '../../api/hooks';
import { visible } from '../../model/format';
import { rangeParams, resolveBase, resolveRange, settled, toWholeWindows } from '../../model/range';
import { and, pin, unpin, valueOf } from '../../model/selector';
import { Pick } from '../../parts/controls';
import { readDraft, ScopeForm, show, useDraft } from '../../parts/ScopeBar';
import { Failed } from '../../parts/states';
import { changeLater, type Place, scopeOf, usePlace } from '../../place';

const HOUR = 3_600_000;
const SHIFTS = [
  ['The range before', undefined],
  ['An hour before', HOUR],
  ['A day before', 24 * HOUR],
  ['A week before', 168 * HOUR],
] as const;
const LABELS = ['subtask', 'pod', 'node'];
/** A node runs more, and is no part of any. */
const MAX_SERVICES = 3;

/** What the base does not set, it has from the other side. */
function baseOf({ query, from, until, base_query = query, base_from, base_until }: Place): Scope {
  if ((base_from ?? base_until) === undefined) return { query: base_query, from, until };
  // With one end it is as long as the other side, and an empty field would say something else.
  const other = resolveRange(from, until, serverTime());
  const base =
    base_from && base_until ? undefined : other && resolveBase(base_from, base_until, other, serverTime());
  const filled = base && rangeParams(base);
  return { query: base_query, from: base_from ?? filled?.from, until: base_until ?? filled?.until };
}

/** The address at which exactly these two are compared. */
function placeOf(a: Scope, b: Scope): Place {
  const until = a.until ?? 'now';
  const isSameRange = a.from === b.from && a.until === b.until;
  const usual = resolveRange(undefined, until, serverTime());
  const from = a.from ?? (until === 'now' || !usual ? 'now-15m' : rangeParams(usual).from);
  return {
    ...b,
    base_query: a.query === b.query ? undefined : (a.query ?? '{}'),
    base_from: isSameRange ? undefined : from,
    base_until: isSameRange ? undefined : until,
  };
}

/** The values that the selector lets through. If it names one, they are its peers within the same services. */
async function loadValues({ label, query, ...range }: Scope & { label: string }, signal?: AbortSignal) {
  const services =
    valueOf(query, label) === undefined ? [] : await labelValues('service_name', { ...range, query }, signal);
  const peers = unpin(query, label);
  const within = (value: string) => and(peers, { name: 'service_name', operator: '=', value });
  const queries = services.length > 0 && services.length <= MAX_SERVICES ? services.map(within) : [peers];
  const lists = await Promise.all(queries.map((it) => labelValues(label, { ...range, query: it }, signal)));
  return [...new Set(lists.flat())];
}

/** Both ranges get fixed times, so that they stay as far apart. */
function earlier(place: Place, shift: number | undefined): Place {
  const asked = resolveRange(place.from, place.until, serverTime());
  if (!asked) throw new Error('B’s range cannot be shifted; its start must be before its end');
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
  const [base_query, query] = [a, b].map((value) => pin(place.query, label, value));
  // Grouped by a label that the sides differ in, they would have no stack in common.
  const ungrouped = { group_by: undefined, zoom: undefined };
  return { by: label, query, base_query, base_from: undefined, base_until: undefined, ...ungrouped };
}

/** Both rows are one form: whichever button is pressed, all that is on the screen counts. */
export function Sides() {
  const place = usePlace();
  const applied = useMemo(() => ({ A: baseOf(place), B: scopeOf(place) }), [place]);
  const [[A, setA], [B, setB]] = [
    useDraft(applied.A, JSON.stringify(applied.B)),
    useDraft(applied.B, JSON.stringify(applied.A)),
  ];
  const action = useAction();
  const button = (text: string, choose: (place: Place) => Place | Promise<Place>) => {
    const chosen = async (old: Place) => {
      const b = readDraft(B);
      return { ...b, ...(await choose({ ...old, ...b })) };
    };
    return (
      <button key={text} onClick={() => action.run(() => changeLater(chosen))}>
        {text}
      </button>
    );
  };
  const side = (name: 'A' | 'B', draft: Scope, onDraft: (draft: Scope) => void) => {
    const apply = (changed: Scope) => {
      const both = { A, B, [name]: changed };
      onDraft(changed);
      action.run(() => show(place, placeOf(readDraft(both.A), readDraft(both.B))));
    };
    const label = place.by;
    return (
      <div class="compared" role="group" aria-label={`Side ${name}`}>
        <strong class={`side-${name}`}>{name}</strong>
        {label && (
          <ValuePick
            scope={applied[name]}
            label={label}
            onPick={(it) => apply({ ...draft, query: pin(draft.query, label, it) })}
          />
        )}
        <ScopeForm
          label={`Scope of ${name}`}
          draft={draft}
          applied={applied[name]}
          onDraft={onDraft}
          onApply={apply}
        />
      </div>
    );
  };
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
      <Failed action={action} />
      {side('A', A, setA)}
      {side('B', B, setB)}
    </>
  );
}

function ValuePick({
  scope,
  label,
  onPick,
}: {
  scope: Scope;
  label: string;
  onPick: (value: string) => void;
}) {
  const values = useAnswer(loadValues, { ...scope, label }).data ?? [];
  return (
    <Pick
      label={label}
      value={valueOf(scope.query, label) ?? ''}
      choices={values.map((value) => [value, visible(value)])}
      onPick={onPick}
    />
  );
}
