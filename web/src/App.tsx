/** The frame around the views. */

import type { ComponentType } from 'preact';
import { useErrorBoundary, useLayoutEffect, useRef } from 'preact/hooks';
import { refresh, useRound } from './api/hooks';
import { setToken, token } from './api/token';
import { allJobs, wholeJobs } from './model/jobs';
import { Link } from './parts/Link';
import { Empty, Failure } from './parts/states';
import { type Place, scopeOf, usePlace } from './place';
import { Agents } from './views/Agents';
import { Captures } from './views/captures/Captures';
import { Compare } from './views/compare/Compare';
import { Flame } from './views/flame/Flame';
import { Jobs } from './views/job/Jobs';
import { Overview } from './views/overview/Overview';

interface View {
  view?: string;
  title: string;
  Content: ComponentType;
  /** What its tab takes along from another view, besides the selector and the range. */
  keep?: (place: Place) => Place;
}

const ofGraph = ({ type, group_by }: Place) => ({ type, group_by });

const VIEWS: View[] = [
  { title: 'Overview', Content: Overview, keep: ({ query }) => ({ query: allJobs(query) }) },
  { view: 'jobs', title: 'Jobs', Content: Jobs, keep: ({ query }) => ({ query: wholeJobs(query) }) },
  { view: 'flame', title: 'Flame graph', Content: Flame, keep: ofGraph },
  { view: 'compare', title: 'Compare', Content: Compare, keep: ofGraph },
  { view: 'captures', title: 'Captures', Content: Captures },
  { view: 'agents', title: 'Agents', Content: Agents },
];

export function App() {
  const place = usePlace();
  const current = VIEWS.find(({ view }) => view === place.view);
  const main = useRef<HTMLElement>(null);
  useRound();
  useLayoutEffect(() => {
    document.title = `${current?.title ?? 'No such view'} · Cluster Profiler`;
    // A link inside the view that was left takes the keyboard's focus with it.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, [current]);

  const forget = () => {
    setToken(null);
    refresh();
  };
  return (
    <>
      <header>
        <h1>
          <Link to={{}}>Cluster Profiler</Link>
        </h1>
        <nav aria-label="Views">
          {VIEWS.map((it) => (
            <Link
              key={it.title}
              to={{ ...scopeOf(place), ...it.keep?.(place), view: it.view }}
              aria-current={it === current ? 'page' : undefined}
            >
              {it.title}
            </Link>
          ))}
        </nav>
        {token() !== null && <button onClick={forget}>Forget token</button>}
        <a class="quiet" href="assets/licences.txt">
          Licences
        </a>
      </header>
      <main ref={main} tabIndex={-1}>
        {current ? (
          <Guarded key={current.title} Content={current.Content} />
        ) : (
          <Empty title="There is no such view" />
        )}
      </main>
    </>
  );
}

/** Shows a fault of the page itself, in place of stale or missing figures. */
function Guarded({ Content }: { Content: ComponentType }) {
  const [fault, retry] = useErrorBoundary((error) => console.error(error)) as [unknown, () => void];
  return fault instanceof Error ? <Failure error={fault} onRetry={retry} /> : <Content />;
}
