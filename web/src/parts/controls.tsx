/** Small controls that several views share. */

import type { ComponentChildren, TargetedEvent } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';
import { amount } from '../model/format';
import { change, type Place, usePlace } from '../place';
import { Link } from './Link';

type Choices = readonly (readonly [value: string, text: string])[];

/** A row of links that each set one parameter. The first is its default. */
export function Switch({ label, name, choices }: { label: string; name: keyof Place; choices: Choices }) {
  const place = usePlace();
  const first = choices[0]?.[0];
  return (
    <div class="switch" role="group" aria-label={label}>
      {choices.map(([value, text]) => (
        <Link
          key={value}
          to={{ ...place, [name]: value === first ? undefined : value }}
          aria-current={value === (place[name] ?? first) ? 'true' : undefined}
        >
          {text}
        </Link>
      ))}
    </div>
  );
}

interface PickProps {
  label: string;
  value: string;
  choices: Choices;
  onPick: (value: string) => void;
}

/** A value that is no choice, as a link may bring, is added as one. */
export function Pick({ label, value, choices, onPick }: PickProps) {
  const all = choices.some(([choice]) => choice === value) ? choices : [...choices, [value, value] as const];
  return (
    <label class="field">
      <span>{label}</span>
      <select value={value} onChange={({ currentTarget }) => onPick(currentTarget.value)}>
        {all.map(([choice, text]) => (
          <option key={choice} value={choice}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

export function SearchInput() {
  const { search = '' } = usePlace();
  return (
    <input
      type="search"
      class="search"
      aria-label="Search"
      placeholder="Search: text or /regex/"
      spellcheck={false}
      value={search}
      // The back button undoes a search at once, and not letter by letter.
      onInput={({ currentTarget }) => change({ search: currentTarget.value }, search ? 'replace' : 'push')}
    />
  );
}

interface FormProps {
  class?: string;
  label: string;
  onSubmit: (field: (name: string) => string) => void;
  onInput?: () => void;
  children: ComponentChildren;
}

export function Form({ label, onSubmit, ...rest }: FormProps) {
  const submit = (event: TargetedEvent<HTMLFormElement>) => {
    event.preventDefault();
    const fields = new FormData(event.currentTarget);
    onSubmit((name) => {
      const value = fields.get(name);
      return typeof value === 'string' ? value.trim() : '';
    });
  };
  return <form aria-label={label} onSubmit={submit} {...rest} />;
}

/** A pattern of frames that the server applies, once it is typed whole. */
export function PatternInput({
  name,
  label,
  title,
}: {
  name: 'focus' | 'hide';
  label: string;
  title: string;
}) {
  const value = usePlace()[name] ?? '';
  const [text, setText] = useState(value);
  useLayoutEffect(() => setText(value), [value]);
  return (
    <input
      class="pattern"
      aria-label={label}
      title={`${title}: text or /regex/`}
      placeholder={label}
      spellcheck={false}
      value={text}
      onInput={({ currentTarget }) => setText(currentTarget.value)}
      onChange={({ currentTarget }) => change({ [name]: currentTarget.value.trim(), zoom: undefined })}
    />
  );
}

interface TableProps {
  class: string;
  label: string;
  /** One that starts with `#` heads a column of numbers. */
  titles: string[];
  children: ComponentChildren;
}

/** In a narrow window the style sheet shows each cell under its column's title, which it gets as a variable. */
export function Table({ label, titles, children, ...rest }: TableProps) {
  const plain = titles.map((title) => title.replace(/^#/, ''));
  const style = Object.fromEntries(
    plain.map((title, index) => [`--title-${index + 1}`, JSON.stringify(title)]),
  );
  return (
    <table aria-label={label} style={style} {...rest}>
      <thead>
        <tr>
          {titles.map((title, index) => (
            <th key={title} scope="col" class={title.startsWith('#') ? 'number' : undefined}>
              {plain[index]}
            </th>
          ))}
        </tr>
      </thead>
      {children}
    </table>
  );
}

export function AmountCell({ value, unit }: { value?: number; unit?: string }) {
  return <td class="number">{value === undefined ? '–' : amount(value, unit)}</td>;
}
