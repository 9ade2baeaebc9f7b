/** Keeps a uPlot chart in an element. A canvas does not follow the style sheet, so a new theme draws it again. */

import { useLayoutEffect, useRef } from 'preact/hooks';
import uPlot from 'uplot';
import { Store, useStore } from '../store';
import { useSize } from './useSize';

const darkness = matchMedia('(prefers-color-scheme: dark)');
const isDark = new Store(darkness.matches);
darkness.addEventListener('change', () => isDark.set(darkness.matches));

export interface Chart {
  options: Omit<uPlot.Options, 'width' | 'height'>;
  data: uPlot.AlignedData;
}

/** `make` must keep its identity. It is given the style sheet's colours by name. */
export function useChart(make: (colour: (name: string) => string) => Chart) {
  const element = useRef<HTMLDivElement>(null);
  const [{ width, height }, theme] = [useSize(element), useStore(isDark)];
  useLayoutEffect(() => {
    if (!element.current || width === 0) return;
    const style = getComputedStyle(element.current);
    const { options, data } = make((name) => style.getPropertyValue(`--${name}`));
    const chart = new uPlot({ ...options, width, height, legend: { show: false } }, data, element.current);
    return () => chart.destroy();
  }, [make, width, height, theme]);
  return element;
}

/** Draws each value level from its own time to the next, so the last time needs a value too. */
export function levels(values: number[]): number[] {
  return [...values, ...values.slice(-1)];
}

export const LEVEL: uPlot.Series = { paths: uPlot.paths.stepped?.({ align: 1 }), points: { show: false } };
