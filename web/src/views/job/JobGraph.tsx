/** A job's vertices in the order that records flow, each coloured by how it spends its time. */

import { Graph, layout } from '@dagrejs/dagre';
import { useMemo, useRef } from 'preact/hooks';
import type { Scope } from '../../api/client';
import type { Finding, Job, Vertex } from '../../api/types';
import { largest } from '../../model/activity';
import { visible, wholePercent } from '../../model/format';
import { ofVertex, ownThreads, vertexTitle } from '../../model/jobs';
import { Link } from '../../parts/Link';
import { useSize } from '../../parts/useSize';
import { graphOf } from './links';

const [BOX, NARROW_BOX] = [
  { width: 210, height: 78 },
  { width: 172, height: 78 },
];
/** In a narrower window, records flow downward. */
const WIDE = 700;
const STATES = { busy: 'busy', backpressure: 'back-pressured', idle: 'idle' };

interface Point {
  x: number;
  y: number;
}

function arrange({ vertices, edges }: Job, isWide: boolean) {
  const box = isWide ? BOX : NARROW_BOX;
  const graph = new Graph().setGraph({
    rankdir: isWide ? 'LR' : 'TB',
    nodesep: 14,
    ranksep: 44,
    marginx: 4,
    marginy: 4,
  });
  const chains = vertices.flatMap((vertex) =>
    vertex.vertex_id === null ? [] : [{ id: vertex.vertex_id, vertex }],
  );
  // By id, so that a vertex keeps its place when the load shifts.
  chains.sort((a, b) => a.id.localeCompare(b.id));
  for (const { id } of chains) graph.setNode(id, { ...box });
  const shown = edges.filter(({ from, to }) => graph.hasNode(from) && graph.hasNode(to));
  for (const { from, to } of shown) graph.setEdge(from, to, {});
  layout(graph);
  return {
    box,
    size: graph.graph() as { width: number; height: number },
    boxes: chains.map((it) => ({ ...it, centre: graph.node(it.id) as Point })),
    lines: shown.map(({ from, to }) => (graph.edge(from, to) as { points: Point[] }).points),
  };
}

function shares({ time: { total, busy, waits } }: Vertex) {
  const backpressure = waits.backpressure ?? 0;
  const parts = { busy, backpressure, idle: total - busy - backpressure };
  return (Object.keys(STATES) as (keyof typeof STATES)[]).map((state) => ({
    state,
    share: parts[state] / total,
  }));
}

export function JobGraph({ job, scope, suspect }: { job: Job; scope: Scope; suspect?: Finding | null }) {
  const element = useRef<HTMLDivElement>(null);
  const isWide = useSize(element).width >= WIDE;
  const { box, size, boxes, lines } = useMemo(() => arrange(job, isWide), [job, isWide]);
  if (boxes.length === 0) return null;
  return (
    <div ref={element} class="job-graph" role="group" aria-label="Job graph">
      <div style={{ width: `${size.width}px`, height: `${size.height}px` }}>
        <svg width={size.width} height={size.height} aria-hidden="true">
          <marker
            id="arrow"
            viewBox="0 0 8 8"
            refX="8"
            refY="4"
            markerWidth="6"
            markerHeight="6"
            orient="auto"
          >
            <path d="M0 0L8 4L0 8z" />
          </marker>
          {lines.map((points, index) => (
            <polyline
              key={index}
              points={points.map(({ x, y }) => `${x},${y}`).join(' ')}
              marker-end="url(#arrow)"
            />
          ))}
        </svg>
        {boxes.map(({ id, vertex, centre }) => {
          const [parts, isSuspect] = [shares(vertex), id === suspect?.vertex_id];
          const most = largest(parts, (it) => it.share)?.state ?? 'idle';
          const place = { left: centre.x - box.width / 2, top: centre.y - box.height / 2, ...box };
          const own = { ...scope, query: ownThreads(ofVertex(scope.query, vertex)) };
          return (
            <div
              key={id}
              class="job-box"
              style={Object.fromEntries(Object.entries(place).map(([name, it]) => [name, `${it}px`]))}
            >
              <Link
                to={graphOf(own, vertex.time)}
                class={`is-${most}${isSuspect ? ' suspect' : ''}`}
                title={visible(vertexTitle(vertex))}
              >
                <strong>{visible(vertexTitle(vertex))}</strong>
                <small>
                  {isSuspect && <b>Bottleneck: </b>}
                  {parts
                    .filter((it) => it.share >= 0.05)
                    .map((it) => `${STATES[it.state]} ${wholePercent(it.share)}`)
                    .join(' · ')}
                </small>
                <span class="bar">
                  {parts.map(({ state, share }) => (
                    <span key={state} class={`is-${state}`} style={{ width: `${100 * share}%` }} />
                  ))}
                </span>
              </Link>
            </div>
          );
        })}
      </div>
    </div>
  );
}
