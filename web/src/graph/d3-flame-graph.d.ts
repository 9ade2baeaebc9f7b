/** The part of d3-flame-graph that the page uses. The package has no types. */
declare module 'd3-flame-graph' {
  import type { Selection } from 'd3-selection';

  export interface Placed<T> {
    data: T;
  }

  interface Chart<T> {
    (selection: Selection<HTMLElement, T, null, undefined>): void;
    width(pixels: number): this;
    height(pixels: number): this;
    cellHeight(pixels: number): this;
    inverted(rootAtTop: boolean): this;
    transitionDuration(milliseconds: number): this;
    getName(name: (box: Placed<T>) => string): this;
    setLabelHandler(tooltip: (box: Placed<T>) => string): this;
    setColorMapper(fill: (box: Placed<T>) => string | null): this;
  }

  export default function flamegraph<T>(): Chart<T>;
}
