/** A selector and a range. */

import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Scope } from '../api/client';
import { serverTime } from '../api/clock';
import { refresh, useAction } from '../api/hooks';
import { shownEnd } from '../model/range';
import { tidy } from '../model/selector';
import { readTyped } from '../model/time';
import { address, change, type Place, scopeOf, usePlace } from '../place';
import { Form } from './controls';
import { SelectorInput } from './SelectorInput';
import { Failed } from './states';

const PRESETS = ['1m', '5m', '15m', '1h', '6h', '24h', '7d', '30d'];
const TIME_HELP = '03:12, 2026-01-31 03:12, now or now-1h';

/** A scope as its fields hold it. The user may type into it, until the scope or `other` changes. */
export function useDraft({ query, from, until }: Scope, other?: string) {
  const [draft, setDraft] = useState<Scope>({});
  // In another zone the ends read differently, unless the user has typed over them.
  const [shownFrom, shownUntil] = [shownEnd(from), shownEnd(until)];
  const shown = useRef({ from: shownFrom, until: shownUntil });
  useLayoutEffect(() => {
    const old = shown.current;
    shown.current = { from: shownFrom, until: shownUntil };
    setDraft((it) => ({
      ...it,
      from: it.from === old.from ? shownFrom : it.from,
      until: it.until === old.until ? shownUntil : it.until,
    }));
  }, [shownFrom, shownUntil]);
  useLayoutEffect(
    () => setDraft({ query, from: shownEnd(from), until: shownEnd(until) }),
    [query, from, until, other],
  );
  return [draft, setDraft] as const;
}

/** What the fields mean. Throws on a time that cannot be read. */
export function readDraft(draft: Scope): Scope {
  return { query: tidy(draft.query), ...readTyped(draft, serverTime()) };
}

/** Makes the changes, or loads the latest data if they are none. */
export function show(place: Place, changes: Place): void {
  if (address({ ...place, ...changes }) === address(place)) refresh();
  else change(changes);
}

interface Props {
  label: string;
  draft: Scope;
  /** The range in which suggestions are looked for. */
  applied: Scope;
  onDraft: (draft: Scope) => void;
  onApply: (draft: Scope) => void;
  hasRange?: boolean;
}

export function ScopeForm({ label, draft, applied, onDraft, onApply, hasRange = true }: Props) {
  const preset = PRESETS.find(
    (it) => (draft.from || 'now-15m') === `now-${it}` && (draft.until || 'now') === 'now',
  );
  const timeInput = (name: 'from' | 'until', text: string, placeholder: string) => (
    <input
      class="time"
      aria-label={text}
      title={`${text}: ${TIME_HELP}`}
      placeholder={placeholder}
      spellcheck={false}
      value={draft[name] ?? ''}
      onInput={({ currentTarget }) => onDraft({ ...draft, [name]: currentTarget.value })}
    />
  );
  return (
    <Form class="scope" label={label} onSubmit={() => onApply(draft)}>
      <SelectorInput
        text={draft.query ?? ''}
        onInput={(text) => onDraft({ ...draft, query: text })}
        from={applied.from}
        until={applied.until}
      />
      {hasRange && (
        <>
          <select
            aria-label="Range"
            value={preset ?? ''}
            onChange={({ currentTarget }) =>
              onApply({ query: draft.query, from: `now-${currentTarget.value}` })
            }
          >
            <option value="" disabled>
              Custom
            </option>
            {PRESETS.map((it) => (
              <option key={it} value={it}>
                Last {it}
              </option>
            ))}
          </select>
          {timeInput('from', 'From', draft.until ? '15m earlier' : 'now-15m')}
          {timeInput('until', 'Until', 'now')}
        </>
      )}
      <button class="primary" title="Applies the changes, or loads the latest data">
        Show
      </button>
    </Form>
  );
}

/** The one of the whole view. */
export function ScopeBar({ hasRange }: { hasRange?: boolean }) {
  const place = usePlace();
  const [draft, setDraft] = useDraft(place);
  const action = useAction(draft);
  return (
    <>
      <ScopeForm
        label="Scope"
        draft={draft}
        applied={scopeOf(place)}
        hasRange={hasRange}
        onDraft={setDraft}
        onApply={(it) => action.run(() => show(place, readDraft(it)))}
      />
      <Failed action={action} />
    </>
  );
}
