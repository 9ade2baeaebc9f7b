/** Has d3-flame-graph lay out and draw boxes. The style sheet colours them, and the page handles their events. */

import flamegraph, { type Placed } from 'd3-flame-graph';
import { select } from 'd3-selection';
import { timerFlush } from 'd3-timer';
import type { GraphNode } from '../api/types';
import type { Box } from './boxes';

export const ROW_HEIGHT = 18;
/** The library hides the labels of narrower boxes. */
const MIN_LABEL_PIXELS = 35;

export interface Pen<N extends GraphNode> {
  label: (box: Box<N>) => string;
  tooltip: (box: Box<N>) => string;
  classes: (box: Box<N>) => string;
}

export function draw<N extends GraphNode>(
  layer: HTMLElement,
  root: Box<N>,
  pixels: number,
  rows: number,
  pen: Pen<N>,
) {
  const chart = flamegraph<Box<N>>()
    .width(pixels)
    .height((rows + 1) * ROW_HEIGHT)
    .cellHeight(ROW_HEIGHT)
    .inverted(true)
    .transitionDuration(0)
    .getName(({ data }) => pen.label(data))
    .setLabelHandler(({ data }) => pen.tooltip(data))
    .setColorMapper(() => null);
  const sheet: HTMLElement = document.createElement('div');
  chart(select(sheet).datum(root));
  // The library sets widths and labels in transitions, which would leave the boxes blank for a frame.
  timerFlush();
  const groups = select(sheet).selectAll<SVGGElement, Placed<Box<N>>>('g');
  // A box would grow from nothing whatever the duration. Its copy does not.
  groups.select<SVGRectElement>('rect').each(function ({ data }) {
    const still = this.cloneNode() as SVGRectElement;
    still.setAttribute('width', String((pixels * data.value) / root.value));
    this.replaceWith(still);
  });
  groups
    .attr('class', ({ data }) => pen.classes(data))
    .on('click mouseover mouseout', null)
    // An empty label would still be laid out.
    .filter(({ data }) => data.value * pixels < MIN_LABEL_PIXELS * root.value)
    .select('foreignObject')
    .remove();
  layer.replaceChildren(sheet);
}

export function boxAt<N extends GraphNode>(target: EventTarget | null): Box<N> | undefined {
  const group = target instanceof Element ? target.closest('g') : null;
  return group ? select<SVGGElement, Placed<Box<N>>>(group).datum().data : undefined;
}
