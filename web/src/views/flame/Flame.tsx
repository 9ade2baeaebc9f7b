/** One flame graph, of a range or of a capture, with its functions. */

import { useCallback, useMemo } from 'preact/hooks';
import { get, getRange, type Params, pinned, storedTypes } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Asked, Graph, GraphNode, Top } from '../../api/types';
import { FlameGraph } from '../../graph/FlameGraph';
import { markedTime, matchedTime, prunedTime } from '../../graph/search';
import { grow, type Tree } from '../../graph/tree';
import { amount, level, percent, visible } from '../../model/format';
import { wholeJobs } from '../../model/jobs';
import { hasRate, rate } from '../../model/rates';
import { titleOf, valueOf } from '../../model/selector';
import { Legend } from '../../parts/bars';
import { Coverage, endsNow, CountingNotice } from '../../parts/Coverage';
import { Link } from '../../parts/Link';
import { ScopeBar } from '../../parts/ScopeBar';
import { Empty, Loaded } from '../../parts/states';
import { change, scopeOf, usePlace } from '../../place';
import { CaptureNotice } from '../captures/CaptureNotice';
import { Calls } from './Calls';
import { Downloads } from './Downloads';
import { Functions } from './Functions';
import { boundedShare, type Marks, Matched, PruningNotice, useMarks } from './marks';
import { graphParams, graphRoute } from './request';
import { TimelineChart } from './TimelineChart';
import { Toolbar } from './Toolbar';
import { length } from '../../model/range';
import { isUtc } from '../../model/time';
import { typeTitle, workersOf } from '../../model/types';

const KINDS = { java: 'Java', python: 'Python', native: 'native', kernel: 'kernel', synthetic: 'marker' };
const TOP_LIMIT = '5000';
const NOTABLY_TRUNCATED = 0.05;

export interface Profile {
  graph: Graph & Asked;
  tree: Tree;
  /** The same stacks as they are drawn, which may be upside down. */
  drawn: Tree;
  pruned: number;
  /** The server's own sums, where the graph lacks frames. */
  top?: Top;
}

async function load(
  { capture, params, inverted }: { capture?: string; params: Params; inverted?: string },
  signal: AbortSignal,
): Promise<Profile> {
  const graph = await getRange<Graph>(graphRoute(capture), params, signal);
  const tree = grow(graph.nodes);
  const pruned = prunedTime(tree);
  const turned = { ...params, ...(!capture && pinned(graph)), inverted };
  const drawn = inverted ? grow((await get<Graph>(graphRoute(capture), turned, signal)).nodes) : tree;
  if (pruned === 0 || capture) return { graph, tree, drawn, pruned };
  const { query, type, focus, hide } = params;
  const same = { query, type, focus, hide, ...pinned(graph), limit: TOP_LIMIT };
  const [bySelf, byTotal] = await Promise.all([
    get<Top>('top', same, signal),
    get<Top>('top', { ...same, sort: 'total' }, signal),
  ]);
  const functions = new Map(
    [...byTotal.functions, ...bySelf.functions].map((it) => [`${it.kind} ${it.name}`, it]),
  );
  const omitted = bySelf.functions.length + bySelf.omitted - functions.size;
  return { graph, tree, drawn, pruned, top: { ...bySelf, functions: [...functions.values()], omitted } };
}

export function Flame() {
  const place = usePlace();
  const { capture, query } = place;
  const params = graphParams(capture ? { ...place, from: undefined, until: undefined } : place);
  const answer = useAnswer(load, { capture, params, inverted: place.inverted });
  const graph = answer.data?.graph;
  const title = titleOf(query);
  return (
    <>
      <ScopeBar hasRange={!capture} />
      {capture && <CaptureNotice id={capture} />}
      <Toolbar>
        <label class="field" title="Starts each stack at its innermost frame">
          <input
            type="checkbox"
            checked={place.inverted === 'true'}
            onChange={({ currentTarget }) =>
              change({ inverted: currentTarget.checked ? 'true' : undefined, zoom: undefined })
            }
          />
          Inverted
        </label>
        <div class="links push">
          {!capture && valueOf(query, 'job') && (
            <Link to={{ ...scopeOf(place), view: 'jobs', query: wholeJobs(query) }}>Back to the job</Link>
          )}
          {!capture && ['off_cpu', 'full', 'blocker', 'wait_count'].includes(place.type ?? '') && (
            <Link to={{ ...scopeOf(place), view: 'waits' }}>Holders, peers and counts</Link>
          )}
          {graph && graph.total > 0 && <Downloads covered={graph} />}
        </div>
      </Toolbar>
      <Loaded answer={answer}>
        {(profile) =>
          profile.graph.total > 0 ? (
            <Shown profile={profile} title={title} />
          ) : (
            <NoSamples isOfSnapshots={profile.graph.average} />
          )
        }
      </Loaded>
    </>
  );
}

function NoSamples({ isOfSnapshots }: { isOfSnapshots?: boolean }) {
  const place = usePlace();
  const { capture, type = 'on_cpu', focus } = place;
  const others = (useAnswer(storedTypes, scopeOf(place)).data ?? []).filter((it) => it !== type && !capture);
  return (
    <Empty title="No samples">
      <p>
        {focus
          ? 'No stack of this type has the frame that is focused on. Clear that'
          : isOfSnapshots
            ? 'No such snapshot was taken in this range. Try another type'
            : 'Nothing of this type matches. Try another type'}
        , or widen the selector{!capture && ' or the range'}.
      </p>
      <div class="links">
        {others.map((it) => (
          <Link key={it} class="button" to={{ ...place, type: it }}>
            Show {visible(typeTitle(it, others))}
          </Link>
        ))}
      </div>
    </Empty>
  );
}

const colour = ({ kind }: GraphNode) => `kind-${kind}`;

function Shown({ profile, title }: { profile: Profile; title?: string }) {
  const place = usePlace();
  const { graph, tree, drawn, top } = profile;
  const pruned = useMemo(() => Math.max(profile.pruned, prunedTime(drawn)), [profile, drawn]);
  // The functions of the table are those of `tree`, which an inverted graph may have pruned.
  const listed = useMemo(() => top?.functions ?? tree.frames.map((it) => it.node), [top, tree]);
  const marks = useMarks(drawn, listed);
  const kinds = useMemo(() => {
    const present = new Set<string>(graph.nodes.slice(1).map(({ kind }) => kind));
    return Object.entries(KINDS).flatMap(([kind, text]) =>
      present.has(kind) ? [[`kind-${kind}`, text] as const] : [],
    );
  }, [graph]);
  const describe = useCallback(
    ({ total, self }: GraphNode) =>
      `${amount(total, graph.unit)}, ${percent(total, graph.total)} of the graph${drawn === tree ? `; self ${amount(self, graph.unit)}` : ''}`,
    [graph, drawn, tree],
  );
  return (
    <>
      {!place.capture && !graph.no_duration && length(graph) > 1 && (
        <TimelineChart key={isUtc.value} covered={graph} />
      )}
      <Summary profile={profile} marks={marks} title={title} />
      {!place.capture && <CountingNotice answer={graph} />}
      {pruned > 0 && (
        <PruningNotice
          share={`${percent(pruned, graph.total)} of the total`}
          effect={
            top || profile.pruned === 0
              ? 'The table of functions still counts all of it.'
              : 'A figure with ≥ leaves that out.'
          }
        />
      )}
      <div class="split">
        <FlameGraph
          tree={drawn}
          marked={marks.marked}
          describe={describe}
          colour={colour}
          legend={<Legend entries={kinds} />}
        />
        {place.function === undefined ? (
          <Functions profile={profile} test={marks.test} />
        ) : (
          <Calls profile={profile} name={place.function} />
        )}
      </div>
    </>
  );
}

function Summary({
  profile: { graph, tree, drawn },
  marks,
  title,
}: {
  profile: Profile;
  marks: Marks;
  title?: string;
}) {
  const place = usePlace();
  const { truncated, unsampled } = useMemo(
    () => ({
      truncated: markedTime(tree, '[truncated]'),
      unsampled: markedTime(tree, '[unsampled]'),
    }),
    [tree],
  );
  const [workers, perSecond] = [workersOf(place.type), rate(graph.total, graph, graph.unit)];
  const rateText = workers
    ? `${level(perSecond)} ${workers}`
    : `${amount(graph.unit === 'nanoseconds' ? perSecond * 1e9 : perSecond, graph.unit)} a second`;
  return (
    <div class="summary">
      {title && <h2>{visible(title)}</h2>}
      <span role="status" aria-label="Total">
        <strong>{amount(graph.total, graph.unit)}</strong>
        {graph.average && ' on average'}
        {hasRate(graph) && `, ${rateText}`}
      </span>
      {graph.no_duration && <span>An upload has no duration, so there is no rate.</span>}
      {place.focus && <strong class="warn-text">Only stacks with “{visible(place.focus)}”</strong>}
      <span>
        {graph.average && <span class="coverage">Of the snapshots taken </span>}
        <Coverage covered={graph} isLive={!place.capture && endsNow(place)} />
      </span>
      <span
        class={truncated.least >= NOTABLY_TRUNCATED * graph.total ? 'warn-text' : undefined}
        title="Stacks that lack their outer frames. They keep their weight, under [truncated], so their callers’ totals are too low."
      >
        Truncated stacks: {boundedShare(truncated, graph.total)}
      </span>
      {unsampled.least > 0 && (
        <span title="Time that was measured, but has no stack">
          Unsampled: {boundedShare(unsampled, graph.total)}
        </span>
      )}
      <Matched marks={marks} share={(found) => boundedShare(matchedTime(drawn, found), graph.total)} />
    </div>
  );
}
