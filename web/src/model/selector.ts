/** Reads and writes selectors. The server alone judges them: what cannot be read here is passed on as it is. */

export interface Matcher {
  name: string;
  operator: string;
  value: string;
}

export const STRING = String.raw`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\x60[^\x60]*\x60`;
export const NAME = String.raw`\w+|${STRING}`;
export const OPERATOR = '=~|!~|!=|=';
const MATCHER = new RegExp(String.raw`\s*(${NAME})\s*(${OPERATOR})\s*(${STRING})\s*(?:,|$)`, 'gys');
/** A run of UTF-8 bytes, a code point, or one character. */
const ESCAPE =
  /((?:\\x[\da-fA-F]{2}|\\[0-3][0-7]{2})+)|\\(u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4})|\\./gs;
const ESCAPES: Partial<Record<string, string>> = {
  a: '\x07',
  b: '\b',
  f: '\f',
  n: '\n',
  r: '\r',
  t: '\t',
  v: '\v',
};

export function unquote(text: string): string {
  if (!/^["'`]/.test(text)) return text;
  const inside = text.slice(1, -1);
  if (text.startsWith('`')) return inside;
  return inside.replace(ESCAPE, (escape, bytes?: string, point?: string) => {
    if (point) return String.fromCodePoint(parseInt(point.slice(1), 16));
    if (!bytes) return ESCAPES[escape.slice(1)] ?? escape.slice(1);
    const codes = bytes.split('\\').slice(1);
    const numbers = codes.map((code) =>
      code.startsWith('x') ? parseInt(code.slice(1), 16) : parseInt(code, 8),
    );
    return new TextDecoder().decode(Uint8Array.from(numbers));
  });
}

export function quote(value: string): string {
  const escape = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return `"${value.replace(/["\\]/g, '\\$&').replace(/\p{Cc}/gu, escape)}"`;
}

export function quoteName(name: string): string {
  return /^[A-Za-z_]\w*$/.test(name) ? name : quote(name);
}

/** The conditions at the start of `text`, and what follows them. */
export function leadingMatchers(text: string): { matchers: Matcher[]; rest: string } {
  const found = [...text.matchAll(MATCHER)];
  const matchers = found.map(([, name = '', operator = '', value = '']) => ({
    name: unquote(name),
    operator,
    value: unquote(value),
  }));
  return { matchers, rest: text.slice(found.reduce((length, [whole]) => length + whole.length, 0)) };
}

export function parse(selector = ''): Matcher[] | undefined {
  const inside = /^\s*(?:\{(.*)\})?\s*$/s.exec(selector);
  if (!inside) return undefined;
  const { matchers, rest } = leadingMatchers(inside[1] ?? '');
  return rest.trim() ? undefined : matchers;
}

export function write(matchers: Matcher[]): string {
  return `{${matchers.map((it) => quoteName(it.name) + it.operator + quote(it.value)).join(', ')}}`;
}

function edit(selector: string | undefined, change: (matchers: Matcher[]) => Matcher[]): string | undefined {
  const matchers = parse(selector);
  if (!matchers) return selector;
  const changed = change(matchers);
  return changed.length > 0 ? write(changed) : undefined;
}

export function without(selector: string | undefined, names: readonly string[]): string | undefined {
  return edit(selector, (matchers) => matchers.filter(({ name }) => !names.includes(name)));
}

export function and(selector: string | undefined, more: Matcher): string | undefined {
  const isSame = (it: Matcher) => write([it]) === write([more]);
  return edit(selector, (matchers) => [...matchers.filter((it) => !isSame(it)), more]);
}

/** Sets labels to values, in place of any conditions on them. `null` asks for series without the label. */
export function narrow(
  selector: string | undefined,
  labels: Record<string, string | null>,
): string | undefined {
  const added = Object.entries(labels).map(([name, value]) => ({ name, operator: '=', value: value ?? '' }));
  return edit(without(selector, Object.keys(labels)), (matchers) => [...matchers, ...added]);
}

/** Sets a label to one of the values that its other conditions let through. */
export function pin(selector: string | undefined, name: string, value: string): string | undefined {
  return and(unpin(selector, name), { name, operator: '=', value });
}

export function unpin(selector: string | undefined, name: string): string | undefined {
  return edit(selector, (matchers) => matchers.filter((it) => it.name !== name || it.operator !== '='));
}

/** Text without any of a selector's signs, which is taken for a part of a name. */
export function isBareWord(text: string | undefined): boolean {
  return Boolean(text?.trim()) && !/[{}="'`]/.test(text ?? '');
}

/** What was typed, with the braces that it may lack. */
export function tidy(text = ''): string | undefined {
  const trimmed = text.trim();
  return trimmed && parse(`{${trimmed}}`) ? `{${trimmed}}` : trimmed || undefined;
}

/** The value that the selector sets a label to. */
export function valueOf(selector: string | undefined, label: string): string | undefined {
  return parse(selector)?.find(({ name, operator }) => name === label && operator === '=')?.value;
}

/** The labels that can name a graph, the most telling first. */
const TITLES = ['operator', 'vertex', 'task', 'job', 'pod', 'service_name', 'process', 'node'];

/** A name for what all of these selectors pick. */
export function titleOf(...selectors: (string | undefined)[]): string | undefined {
  const values = TITLES.map((label) => selectors.map((it) => valueOf(it, label)));
  return values.find(([first, ...rest]) => first && rest.every((it) => it === first))?.[0];
}
