/** The frame around the views. */

import type { ComponentType } from 'preact';
import { useErrorBoundary, useLayoutEffect, useRef } from 'preact/hooks';
import { forgettings, forgetTokens, tokens } from './api/token';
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
import { isBareWord } from './model/selector';
import { isUtc } from './model/time';
import { dropHandlers } from './parts/files';
import { ServerNotice } from './parts/ServerNotice';
import { TokenPrompt } from './parts/TokenPrompt';
import { useStore } from './store';
import { Matches } from './views/Matches';
import { stage, Upload } from './views/Upload';
import { Waits } from './views/Waits';

interface View {
  view?: string;
  title: string;
  Content: ComponentType;
  /** What its tab takes along from another view, besides the selector and the range. */
  keep?: (place: Place) => Place;
  /** Whether the selector means nothing to it. */
  isUnscoped?: boolean;
}

const ofGraph = ({ type, group_by, focus, hide }: Place) => ({ type, group_by, focus, hide });

const VIEWS: View[] = [
  { title: 'Overview', Content: Overview, keep: ({ query }) => ({ query: allJobs(query) }) },
  { view: 'jobs', title: 'Jobs', Content: Jobs, keep: ({ query }) => ({ query: wholeJobs(query) }) },
  { view: 'flame', title: 'Flame graph', Content: Flame, keep: ofGraph },
  { view: 'waits', title: 'Waits', Content: Waits },
  { view: 'compare', title: 'Compare', Content: Compare, keep: ofGraph },
  { view: 'captures', title: 'Captures', Content: Captures },
  { view: 'agents', title: 'Agents', Content: Agents, isUnscoped: true },
  { view: 'upload', title: 'Upload', Content: Upload, isUnscoped: true },
];

export function App() {
  const place = usePlace();
  const current = VIEWS.find(({ view }) => view === place.view);
  const main = useRef<HTMLElement>(null);
  const [hasTokens, utc] = [Object.keys(useStore(tokens)).length > 0, useStore(isUtc)];
  const key = `${current?.title ?? ''} ${useStore(forgettings)}`;
  const hasWord = !current?.isUnscoped && [place.query, place.base_query].some(isBareWord);
  useLayoutEffect(() => {
    document.title = `${current?.title ?? 'No such view'} · Cluster Profiler`;
    // A link inside the view that was left takes the keyboard's focus with it.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, [current]);

  return (
    <div class="frame" {...dropHandlers(stage)}>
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
        <div class="switch" role="group" aria-label="Time zone">
          <button aria-pressed={!utc} onClick={() => isUtc.set(false)}>
            {Intl.DateTimeFormat()
              .resolvedOptions()
              .timeZone.replace(/^(Etc\/)?UTC$/, 'Local')}
          </button>
          <button aria-pressed={utc} onClick={() => isUtc.set(true)}>
            UTC
          </button>
        </div>
        {hasTokens && <button onClick={forgetTokens}>Forget token</button>}
        <a class="quiet" href="assets/licences.txt">
          Licences
        </a>
      </header>
      <main ref={main} tabIndex={-1}>
        <ServerNotice />
        <TokenPrompt />
        {current ? (
          <Guarded key={key} Content={hasWord ? Matches : current.Content} />
        ) : (
          <Empty title="There is no such view" />
        )}
      </main>
    </div>
  );
}

/** Shows a fault of the page itself, in place of stale or missing figures. */
function Guarded({ Content }: { Content: ComponentType }) {
  const [fault, retry] = useErrorBoundary((error) => console.error(error)) as [unknown, () => void];
  return fault instanceof Error ? <Failure error={fault} onRetry={retry} /> : <Content />;
}
