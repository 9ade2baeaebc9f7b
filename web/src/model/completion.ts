/** What may be typed at the caret of a selector. */

import { leadingMatchers, NAME, OPERATOR, quote, quoteName, unquote, write } from './selector';

export interface Gap {
  /** The label whose value is being typed. Without one, a label's name is. */
  label?: string;
  /** What has been typed of it. */
  typed: string;
  /** The conditions before it, which narrow the suggestions. */
  context: string;
  /** The text with a suggestion in place, and the caret's new position. */
  fill: (choice: string) => { text: string; caret: number };
}

const OPEN_VALUE = new RegExp(
  String.raw`^(\s*(${NAME})\s*(${OPERATOR})\s*)(?:(")((?:[^"\\]|\\.)*)|([^"'\x60]*))$`,
  's',
);

export function gapAt(text: string, caret: number): Gap | undefined {
  const [typedSoFar, after] = [text.slice(0, caret).replace(/^\s*\{?/, ''), text.slice(caret)];
  const { matchers, rest } = leadingMatchers(typedSoFar);
  const settled = typedSoFar.slice(0, typedSoFar.length - rest.length);
  const context = write(matchers);
  const join = (head: string, tail: string) => ({
    text: `{${settled}${head}${tail}`,
    caret: 1 + settled.length + head.length,
  });

  const value = OPEN_VALUE.exec(rest);
  if (value) {
    const [, lead = '', name = '', operator = '', opening, quoted, bare = ''] = value;
    // The rest of the old value goes, unless the next quote opens another condition's value.
    const tail = after.replace(opening ? /^(?:[^"\\]|\\.)*(?<![=~]\s*)"/s : /^\s*"(?:[^"\\]|\\.)*"/s, '');
    const literal = (choice: string) =>
      operator.endsWith('~') ? choice.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&') : choice;
    return {
      label: unquote(name),
      typed: quoted === undefined ? bare : unquote(`"${quoted}"`),
      context,
      fill: (choice) => join(lead + quote(literal(choice)), tail.trim() ? tail : '}'),
    };
  }

  const name = /^(\s*)(\w*)$/.exec(rest);
  if (!name || /[^,\s]\s*$/.test(settled)) return undefined;
  const [, space = '', typed = ''] = name;
  const tail = after.replace(/^\w*/, '');
  const opener = /^\s*[=!]/.test(tail) ? '' : '="';
  return { typed, context, fill: (choice) => join(space + quoteName(choice) + opener, tail) };
}

/** Those that start with the typed text come before those that only hold it. */
export function suggestions(choices: string[], typed: string): string[] {
  const position = (choice: string) => choice.toLowerCase().indexOf(typed.toLowerCase());
  return [...choices.filter((it) => position(it) === 0), ...choices.filter((it) => position(it) > 0)];
}
