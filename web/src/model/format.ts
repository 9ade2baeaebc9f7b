/** Numbers and names as the page writes them. */

type Scale = readonly (readonly [size: number, suffix: string])[];

const TIME: Scale = [
  [3.6e12, ' h'],
  [6e10, ' min'],
  [1e9, ' s'],
  [1e6, ' ms'],
  [1e3, ' µs'],
  [1, ' ns'],
];
const BYTES: Scale = [
  [2 ** 40, ' TiB'],
  [2 ** 30, ' GiB'],
  [2 ** 20, ' MiB'],
  [2 ** 10, ' KiB'],
  [1, ' B'],
];
const COUNT: Scale = [
  [1e9, 'G'],
  [1e6, 'M'],
  [1e3, 'k'],
  [1, ''],
];

/** A unit and the next smaller one, in seconds. */
const SPANS = [
  [86_400, 'd', 3600, 'h'],
  [3600, 'h', 60, 'min'],
  [60, 'min', 1, 's'],
] as const;

const threeDigits = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

export function amount(value: number, unit = 'nanoseconds'): string {
  const scale = unit === 'nanoseconds' ? TIME : unit === 'bytes' ? BYTES : COUNT;
  const [size, suffix] = scale.find(([size]) => value >= size) ?? [1, value ? (scale.at(-1)?.[1] ?? '') : ''];
  return threeDigits.format(value / size) + suffix;
}

/** A stretch of the clock, such as `1 min 20 s`. */
export function span(milliseconds: number): string {
  const seconds = Math.round(milliseconds / 1000);
  const units = SPANS.find(([size]) => seconds >= size);
  if (!units) return amount(milliseconds * 1e6);
  const [size, name, smallSize, smallName] = units;
  const rounded = Math.round(seconds / smallSize) * smallSize;
  const [whole, rest] = [Math.floor(rounded / size), (rounded % size) / smallSize];
  return rest === 0 ? `${whole} ${name}` : `${whole} ${name} ${rest} ${smallName}`;
}

/** Rounding never turns a little into nothing, nor nearly all into all. */
export function percent(part: number, whole = 1, decimals = 1): string {
  const [share, least] = [whole > 0 ? (100 * part) / whole : 0, 10 ** -decimals];
  if (share === 0 || share === 100) return `${share}%`;
  const text = share.toFixed(decimals);
  if (Number(text) === 0) return `<${least.toFixed(decimals)}%`;
  if (Number(text) === 100 && share < 100) return `>${(100 - least).toFixed(decimals)}%`;
  return `${text}%`;
}

export function wholePercent(part: number, whole = 1): string {
  return percent(part, whole, 0);
}

/** An average number of cores or threads. */
export function level(value: number): string {
  if (value === 0) return '0';
  return value < 0.0005 ? '<0.001' : value.toFixed(value < 0.1 ? 3 : value < 100 ? 2 : 0);
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count.toLocaleString('en')} ${count === 1 ? one : many}`;
}

/** Spells out the characters that would hide, or would reorder the text around them. */
export function visible(name: string): string {
  const escape = (character: string) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return name.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, escape);
}

/** A Java method as its package, and as its class and name. */
export function splitPackage(method: string): [string, string] {
  const outer = /^(?:[a-z_][\w]*\.)+(?=[^.]+\.)/.exec(method)?.[0] ?? '';
  return [outer, method.slice(outer.length)];
}

/** The server's messages are clauses. */
export function sentence(clause: string): string {
  return clause.charAt(0).toUpperCase() + clause.slice(1) + (/[.?!]$/.test(clause) ? '' : '.');
}
