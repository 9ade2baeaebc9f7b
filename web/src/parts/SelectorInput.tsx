/** A selector's text field, which suggests the labels and values that the range holds. */

import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { labelNames, labelValues, type Scope } from '../api/client';
import { useAnswer } from '../api/hooks';
import { gapAt, suggestions } from '../model/completion';
import { visible } from '../model/format';
import { loadNames, namesWith } from '../api/names';
import { isBareWord } from '../model/selector';

const MAX_SHOWN = 50;

async function loadChoices(question: (Scope & { label?: string }) | null, signal: AbortSignal) {
  if (!question) return [];
  const { label, ...scope } = question;
  return label === undefined ? labelNames(scope, signal) : labelValues(label, scope, signal);
}

interface Props {
  text: string;
  onInput: (text: string) => void;
  from?: string;
  until?: string;
}

export function SelectorInput({ text, onInput, from, until }: Props) {
  const [id, input] = [useId(), useRef<HTMLInputElement>(null)];
  /** The list is closed while there is no caret. */
  const [caret, setCaret] = useState<number>();
  const [active, setActive] = useState(-1);
  const caretAfterFill = useRef<number | undefined>(undefined);

  const gap = caret === undefined ? undefined : gapAt(text, caret);
  const choices = useAnswer(loadChoices, gap ? { label: gap.label, query: gap.context, from, until } : null);
  const isWord = caret !== undefined && isBareWord(text);
  const names = useAnswer(loadNames, isWord ? { from, until } : null).data ?? [];
  const selectors = isWord ? namesWith(names, text).map((it) => it.query) : [];
  const found = [...(gap ? suggestions(choices.data ?? [], gap.typed) : []), ...selectors];
  const shown = found.slice(0, MAX_SHOWN);

  useLayoutEffect(() => {
    const position = caretAfterFill.current;
    if (position !== undefined) input.current?.setSelectionRange(position, position);
    caretAfterFill.current = undefined;
    document.getElementById(`${id}-${active}`)?.scrollIntoView({ block: 'nearest' });
  });

  const openAt = (position: number | undefined) => {
    setCaret(position);
    setActive(-1);
  };
  const open = () => openAt(input.current?.selectionStart ?? undefined);
  const accept = (choice: string) => {
    const filled =
      gap && !selectors.includes(choice) ? gap.fill(choice) : { text: choice, caret: choice.length };
    caretAfterFill.current = filled.caret;
    onInput(filled.text);
    openAt(filled.caret);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const choice = shown[active];
    if (event.key === 'ArrowDown' && caret === undefined) open();
    else if (event.key === 'ArrowDown') setActive(Math.min(active + 1, shown.length - 1));
    else if (event.key === 'ArrowUp') setActive(Math.max(active - 1, -1));
    else if (choice !== undefined && ['Enter', 'Tab'].includes(event.key)) accept(choice);
    else {
      if (['Enter', 'Escape', 'ArrowLeft', 'ArrowRight', 'Home', 'End'].includes(event.key))
        openAt(undefined);
      return;
    }
    event.preventDefault();
  };

  return (
    <div class="selector">
      <input
        ref={input}
        type="text"
        role="combobox"
        aria-label="Selector"
        aria-autocomplete="list"
        aria-controls={id}
        aria-expanded={shown.length > 0}
        aria-activedescendant={shown[active] === undefined ? undefined : `${id}-${active}`}
        placeholder={'Everything. Type a name, or {namespace="prod", task=~"worker.*"}'}
        autocomplete="off"
        spellcheck={false}
        value={text}
        onInput={({ currentTarget }) => {
          onInput(currentTarget.value);
          open();
        }}
        onClick={open}
        onKeyDown={onKeyDown}
        onBlur={() => openAt(undefined)}
      />
      <ul
        id={id}
        role="listbox"
        aria-label="Suggestions"
        tabIndex={-1}
        hidden={shown.length === 0}
        onMouseDown={(event) => event.preventDefault()}
      >
        {shown.map((choice, index) => (
          <li
            key={choice}
            id={`${id}-${index}`}
            role="option"
            aria-selected={index === active}
            onClick={() => accept(choice)}
          >
            {visible(choice)}
          </li>
        ))}
        {found.length > MAX_SHOWN && <li class="quiet">Type to narrow {found.length - MAX_SHOWN} more</li>}
      </ul>
    </div>
  );
}
