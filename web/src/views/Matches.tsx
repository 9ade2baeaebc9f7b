/** The services, jobs and pods whose names hold the word that was typed as a selector. */

import { useLayoutEffect } from 'preact/hooks';
import { useAnswer } from '../api/hooks';
import { loadNames, NAMED_BY, namesWith } from '../api/names';
import { counted, visible } from '../model/format';
import { isBareWord } from '../model/selector';
import { Link } from '../parts/Link';
import { ScopeBar } from '../parts/ScopeBar';
import { Empty, Loaded } from '../parts/states';
import { change, usePlace } from '../place';
import { Sides } from './compare/Sides';

const MAX_SHOWN = 100;

export function Matches() {
  const place = usePlace();
  const isOfBase = !isBareWord(place.query);
  const key = isOfBase ? 'base_query' : 'query';
  const hasOwnRange = isOfBase && (place.base_from ?? place.base_until) !== undefined;
  const range = hasOwnRange
    ? { from: place.base_from, until: place.base_until }
    : { from: place.from, until: place.until };
  const [answer, word] = [useAnswer(loadNames, range), place[key] ?? ''];
  const found = namesWith(answer.data ?? [], word);
  const only = found.length === 1 ? found[0]?.query : undefined;
  useLayoutEffect(() => {
    if (only) change({ [key]: only }, 'replace');
  }, [key, only]);
  return (
    <>
      {place.view === 'compare' ? <Sides /> : <ScopeBar />}
      <Loaded answer={answer}>
        {() => (
          <Empty title={`${found.length > 0 ? 'Names' : 'No service, job or pod'} with “${visible(word)}”`}>
            {found.length === 0 && <p>Widen the range, or write a selector such as {'{task="worker"}'}.</p>}
            <ul class="matches" aria-label="Matches">
              {found.slice(0, MAX_SHOWN).map(({ label, value, query }) => (
                <li key={query}>
                  <Link to={{ ...place, [key]: query }}>{visible(value)}</Link>{' '}
                  <small>{NAMED_BY[label]}</small>
                </li>
              ))}
            </ul>
            {found.length > MAX_SHOWN && (
              <p class="quiet">Type more to narrow {counted(found.length - MAX_SHOWN, 'other')}.</p>
            )}
          </Empty>
        )}
      </Loaded>
    </>
  );
}
