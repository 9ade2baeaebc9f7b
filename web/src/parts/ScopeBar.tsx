/** A selector and a range. */

import { useLayoutEffect, useState } from 'preact/hooks';
import type { Scope } from '../api/client';
import { refresh } from '../api/hooks';
import { change, scopeOf, usePlace } from '../place';
import { Form } from './controls';
import { SelectorInput } from './SelectorInput';

const PRESETS = ['1m', '5m', '15m', '1h', '6h', '24h', '7d', '30d'];
const TIME_HELP = 'now, now-1h, or a time such as 2026-01-31T03:12:00Z';

interface Props {
  label: string;
  scope: Scope;
  onApply: (scope: Scope) => void;
  hasRange?: boolean;
}

export function ScopeForm({ label, scope: { query, from, until }, onApply, hasRange = true }: Props) {
  const [draft, setDraft] = useState<Scope>({ query, from, until });
  useLayoutEffect(() => setDraft({ query, from, until }), [query, from, until]);

  const apply = (scope: Scope) => {
    const tidy = {
      query: scope.query?.trim() || undefined,
      from: scope.from?.trim() || undefined,
      until: scope.until?.trim() || undefined,
    };
    if (tidy.query === query && tidy.from === from && tidy.until === until) refresh();
    else onApply(tidy);
  };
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
      onInput={({ currentTarget }) => setDraft({ ...draft, [name]: currentTarget.value })}
    />
  );
  return (
    <Form class="scope" label={label} onSubmit={() => apply(draft)}>
      <SelectorInput
        text={draft.query ?? ''}
        onInput={(text) => setDraft({ ...draft, query: text })}
        from={from}
        until={until}
      />
      {hasRange && (
        <>
          <select
            aria-label="Range"
            value={preset ?? ''}
            onChange={({ currentTarget }) =>
              apply({ query: draft.query, from: `now-${currentTarget.value}` })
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
  const scope = scopeOf(usePlace());
  return <ScopeForm label="Scope" scope={scope} hasRange={hasRange} onApply={(it) => change(it)} />;
}
