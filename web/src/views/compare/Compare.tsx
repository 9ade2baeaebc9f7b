/** Two selections as one graph. A is the base, and B is what is judged against it. */

import { get, type Params } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Diff } from '../../api/types';
import { Switch } from '../../parts/controls';
import { Empty, Loaded } from '../../parts/states';
import { usePlace } from '../../place';
import { graphParams } from '../flame/request';
import { Toolbar } from '../flame/Toolbar';
import { Difference } from './Difference';
import { baseOf, Sides } from './Sides';

async function load(params: Params | null, signal: AbortSignal): Promise<Diff | null> {
  return params && get<Diff>('diff', params, signal);
}

export function Compare() {
  const place = usePlace();
  const { base_query, base_from, base_until } = place;
  const base = baseOf(place);
  const isSameRange = base.from === place.from && base.until === place.until;
  const hasBase = (base_query ?? base_from ?? base_until) !== undefined;
  const answer = useAnswer(
    load,
    hasBase ? { ...graphParams(place), base_query, base_from, base_until } : null,
  );
  return (
    <>
      <Sides />
      {hasBase && (
        <Toolbar>
          <Switch
            label="Scale"
            name="scale"
            choices={[
              ['rate', 'Time per second'],
              ['share', 'Share of own total'],
            ]}
          />
        </Toolbar>
      )}
      <Loaded answer={answer}>
        {(diff) => {
          if (diff && diff.total > 0 && diff.base_total > 0)
            return <Difference diff={diff} isSameRange={isSameRange} />;
          if (!diff) {
            return (
              <Empty title="Choose what to compare">
                <p>
                  Pick an earlier range, or two subtasks, pods or nodes. Or give A a selector or a range of
                  its own.
                </p>
              </Empty>
            );
          }
          return (
            <Empty
              title={
                diff.total > 0
                  ? 'A has no samples'
                  : diff.base_total > 0
                    ? 'B has no samples'
                    : 'Neither side has samples'
              }
            >
              <p>A comparison needs both. Check the selectors, the ranges and the type.</p>
            </Empty>
          );
        }}
      </Loaded>
    </>
  );
}
