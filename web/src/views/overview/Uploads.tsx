/** The profiles of types that agents do not measure, such as a heap's, by service. */

import { type Scope, storedTypes, totals } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import { amount, visible } from '../../model/format';
import { rangeParams } from '../../model/range';
import { narrow } from '../../model/selector';
import { moment } from '../../model/time';
import { isImported, typeTitle } from '../../model/types';
import { Table } from '../../parts/controls';
import { Link } from '../../parts/Link';
import { Loaded } from '../../parts/states';
import { scopeOf, usePlace } from '../../place';
import { MAX_ROWS, type Whole } from './cpu';

const MAX_TYPES = 24;

interface Entry {
  type: string;
  text: string;
}

/** One type after another, so that the overview's own queries find room. */
async function load(scope: Scope, signal: AbortSignal) {
  const types = (await storedTypes(scope, signal)).filter(isImported);
  const services = new Map<string, { latest: number; entries: Entry[] }>();
  for (const type of types.slice(0, MAX_TYPES)) {
    const { series, unit, average } = await totals({ ...scope, type, group_by: 'service_name' }, signal);
    for (const { labels, total, until } of series) {
      const { latest, entries } = services.get(labels.service_name ?? '') ?? { latest: 0, entries: [] };
      // An average is over the time of all services together, and this one's own may differ.
      const entry = { type, text: average ? '' : amount(total, unit) };
      services.set(labels.service_name ?? '', {
        latest: Math.max(latest, until),
        entries: [...entries, entry],
      });
    }
  }
  return { types, rows: [...services].sort(([, a], [, b]) => b.latest - a.latest) };
}

export function Uploads({ whole }: { whole: Whole }) {
  const scope = scopeOf(usePlace());
  return (
    <Loaded answer={useAnswer(load, { ...scope, ...rangeParams(whole.asked) })} isQuiet>
      {({ types, rows }) =>
        rows.length > 0 && (
          <section>
            <h2>Uploaded profiles</h2>
            <Table class="cards" label="Uploaded profiles" titles={['Service', 'Latest', 'Profiles']}>
              <tbody>
                {rows.slice(0, MAX_ROWS).map(([service_name, { latest, entries }]) => {
                  const to = (type?: string) => ({
                    ...scope,
                    view: 'flame',
                    type,
                    query: narrow(scope.query, { service_name }),
                  });
                  const first = entries.find((it) => it.type.includes(':inuse_space:')) ?? entries[0];
                  return (
                    <tr key={service_name}>
                      <th scope="row">
                        <Link to={to(first?.type)}>{visible(service_name)}</Link>
                      </th>
                      <td class="nowrap">{moment(latest)}</td>
                      <td class="wide">
                        <div class="links">
                          {entries.map(({ type, text }) => (
                            <span key={type}>
                              <Link to={to(type)}>
                                {visible(
                                  typeTitle(
                                    type,
                                    entries.map((it) => it.type),
                                  ),
                                )}
                              </Link>{' '}
                              {text}
                            </span>
                          ))}
                        </div>
                      </td>
                    </tr>
                  );
                })}
              </tbody>
            </Table>
            {(rows.length > MAX_ROWS || types.length > MAX_TYPES) && (
              <p class="quiet">There are more. Narrow the selector to see them.</p>
            )}
          </section>
        )
      }
    </Loaded>
  );
}
