/** A flame graph that scrolls, zooms and takes keys. Only the rows near the visible ones are drawn. */

import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { GraphNode } from '../api/types';
import { largest } from '../model/activity';
import { counted, splitPackage, visible } from '../model/format';
import { useSize } from '../parts/useSize';
import { change, usePlace } from '../place';
import { type Box, rowCount, visibleBoxes } from './boxes';
import { boxAt, draw, type Pen, ROW_HEIGHT } from './draw';
import { move } from './keys';
import { type Frame, holds, isHeading, isPruned, type Tree, trunkEnd } from './tree';

/** The drawn rows change only after scrolling by this many. */
const BAND = 8;
const PIXELS_PER_LETTER = 6.6;
const HINT =
  'Click a frame to zoom.\nArrow keys move, Enter zooms, Escape zooms out, and F selects the function.';

interface Props<N extends GraphNode> {
  tree: Tree<N>;
  /** While there is a set, the frames outside it are dimmed. */
  marked?: ReadonlySet<Frame>;
  /** A frame's figures, and the class of its colour. Both must keep their identity. */
  describe: (node: N) => string;
  colour: (node: N) => string;
  legend: ComponentChildren;
}

export function FlameGraph<N extends GraphNode>({ tree, marked, describe, colour, legend }: Props<N>) {
  const { zoom } = usePlace();
  const [scroller, layer] = [useRef<HTMLDivElement>(null), useRef<HTMLDivElement>(null)];
  const { width: pixels, height } = useSize(scroller);
  const [topRow, setTopRow] = useState(0);
  const [cursorId, setCursorId] = useState('');
  const [hovered, setHovered] = useState<Box<N>>();
  const [isKeyed, setKeyed] = useState(false);

  const focus = useMemo(() => tree.frames.find((it) => it.id === zoom) ?? tree.root, [tree, zoom]);
  const cursor = useMemo(
    () => tree.frames.find((it) => it.id === cursorId && (holds(focus, it) || holds(it, focus))) ?? focus,
    [tree, focus, cursorId],
  );
  const allRows = useMemo(() => rowCount(tree, focus, pixels), [tree, focus, pixels]);
  const firstRow = Math.max(0, topRow - (topRow % BAND) - BAND / 2);
  const rows = Math.ceil(height / ROW_HEIGHT) + 2 * BAND;
  const pen = useMemo(
    () => makePen({ tree, marked, describe, colour }, focus, pixels),
    [tree, marked, describe, colour, focus, pixels],
  );

  useLayoutEffect(() => {
    if (!layer.current || pixels === 0) return;
    draw(layer.current, visibleBoxes(tree, { focus, firstRow, rows, pixels }), pixels, rows, pen);
    setHovered(undefined);
  }, [layer, tree, focus, firstRow, rows, pixels, pen]);

  // The widest marked frame comes into view, or else the frame that is zoomed to. With neither, it is the
  // end of the trunk: the rows above are a framework's, and would fill the window.
  useLayoutEffect(() => {
    const found = tree.frames.slice(focus.index, focus.end).filter((it) => marked?.has(it));
    const wanted = largest(found, (it) => it.width) ?? (focus.parent && focus);
    if (pixels === 0) return;
    if (wanted) reveal(scroller.current, wanted);
    else scrollToRow(scroller.current, trunkEnd(tree));
  }, [scroller, tree, focus, marked, pixels]);

  const zoomTo = (frame: Frame<N>) => {
    setCursorId(frame.id);
    change({ zoom: frame.id });
  };
  const onClick = ({ target }: MouseEvent) => {
    const frame = largest(boxAt<N>(target)?.frames ?? [], (it) => it.width);
    setKeyed(false);
    if (frame) zoomTo(frame);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const next = move(tree, focus, cursor, event.key);
    if (next) {
      setCursorId(next.id);
      reveal(scroller.current, next);
    } else if (event.key === 'Enter') zoomTo(cursor);
    else if (event.key === 'Escape') change({ zoom: undefined });
    else if (event.key.toLowerCase() === 'f' && isFunction(cursor)) change({ function: cursor.node.name });
    else return;
    event.preventDefault();
    setKeyed(true);
    setHovered(undefined);
  };

  const [left, width] = holds(cursor, focus)
    ? [0, 1]
    : [(cursor.left - focus.left) / focus.width, cursor.width / focus.width];
  const described = hovered?.frames.length
    ? hovered
    : isKeyed || focus.parent
      ? { value: 0, frames: [isKeyed ? cursor : focus] }
      : undefined;
  return (
    <div class="flame">
      <div class="flame-head">
        {legend}
        {topRow > 0 && (
          <button onClick={() => scroller.current?.scrollTo(0, 0)}>↑ {counted(topRow, 'row')}</button>
        )}
        {focus.parent && isFunction(focus) && (
          <button onClick={() => change({ function: focus.node.name })}>Select function</button>
        )}
        {zoom && <button onClick={() => change({ zoom: undefined })}>Zoom out</button>}
      </div>
      <div
        ref={scroller}
        class="flame-scroller"
        role="application"
        aria-label="Flame graph"
        aria-description={HINT}
        tabIndex={0}
        onScroll={({ currentTarget }) => setTopRow(Math.floor(currentTarget.scrollTop / ROW_HEIGHT))}
        onClick={onClick}
        onKeyDown={onKeyDown}
        // A redraw under a resting pointer also fires `mouseover`, which must not displace the keyboard's frame.
        onMouseMove={({ target }) => setHovered(boxAt<N>(target))}
        onMouseLeave={() => setHovered(undefined)}
      >
        <div class="flame-rows" style={{ height: `${Math.max(allRows, cursor.depth + 1) * ROW_HEIGHT}px` }}>
          <div ref={layer} class="flame-layer" style={{ top: `${(firstRow - 1) * ROW_HEIGHT}px` }} />
          {isKeyed && (
            <div
              class="flame-cursor"
              style={{
                top: `${cursor.depth * ROW_HEIGHT}px`,
                left: `${left * 100}%`,
                width: `${width * 100}%`,
              }}
            />
          )}
        </div>
      </div>
      <p role="status" aria-label="Frame" class={described ? 'flame-foot' : 'flame-foot quiet'}>
        {described
          ? pen.tooltip(described)
          : zoom
            ? 'The frame that this link zooms to is not in this graph.'
            : HINT}
      </p>
    </div>
  );
}

function isFunction(frame: Frame): boolean {
  return !isHeading(frame) && !isPruned(frame);
}

function reveal(scroller: HTMLElement | null, frame: Frame): void {
  if (!scroller) return;
  const top = frame.depth * ROW_HEIGHT - scroller.scrollTop;
  if (top < 0 || top + ROW_HEIGHT > scroller.clientHeight) scrollToRow(scroller, frame);
}

/** Leaves room below for its callees. */
function scrollToRow(scroller: HTMLElement | null, { depth }: Frame): void {
  scroller?.scrollTo(0, ROW_HEIGHT * Math.round(depth - (0.55 * scroller.clientHeight) / ROW_HEIGHT));
}

function makePen<N extends GraphNode>(
  props: Omit<Props<N>, 'legend'>,
  focus: Frame<N>,
  pixels: number,
): Pen<N> {
  const { tree, marked, describe, colour } = props;
  const hasMark = ({ frames, isRun }: Box<N>) =>
    frames.some((it) =>
      tree.frames.slice(it.index, isRun ? it.end : it.index + 1).some((one) => marked?.has(one)),
    );
  return {
    label: ({ frames: [frame, ...more], value }) => {
      if (!frame) return '';
      if (more.length > 0) return counted(more.length + 1, 'narrow frame');
      const { name, kind } = frame.node;
      const fits = name.length * PIXELS_PER_LETTER < (pixels * value) / focus.width;
      return visible(fits || kind !== 'java' ? name : splitPackage(name)[1]);
    },
    tooltip: ({ frames: [frame, ...more] }) => {
      if (!frame) return '';
      if (more.length > 0)
        return `${more.length + 1} frames that are too narrow to draw. A click zooms to the widest`;
      return `${visible(frame.node.name)}${isPruned(frame) ? ' (frames that were not loaded)' : ''}\n${describe(frame.node)}`;
    },
    classes: (box) => {
      const [frame, ...more] = box.frames;
      if (!frame) return 'gap';
      const mark = !marked ? '' : hasMark(box) ? 'marked' : 'unmarked';
      return `box ${more.length > 0 ? 'run' : colour(frame.node)} ${frame.depth < focus.depth ? 'caller' : ''} ${mark}`;
    },
  };
}
