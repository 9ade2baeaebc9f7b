/** The server's clock, which decides what `now` means. The browser's may be minutes off. */

/** The `Date` header has whole seconds, and takes time to arrive. */
const NOISE = 3000;

let offset = 0;

export function setClockBy({ headers }: Response): void {
  const ahead = Date.parse(headers.get('Date') ?? '') - Date.now();
  if (!Number.isNaN(ahead)) offset = Math.abs(ahead) < NOISE ? 0 : ahead;
}

/** What the server's clock read when the browser's read `local`. */
export function serverTime(local = Date.now()): number {
  return local + offset;
}
