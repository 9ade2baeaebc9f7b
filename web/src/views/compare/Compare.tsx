/** Two selections as one graph. A is the base, and B is what is judged against it. */

import { getRange, type Params } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { Diff } from '../../api/types';
import { rangesOf } from '../../graph/comparison';
import { resolveBase } from '../../model/range';
import { Switch } from '../../parts/controls';
import { Empty, Loaded } from '../../parts/states';
import { usePlace } from '../../place';
import { graphParams } from '../flame/request';
import { Toolbar } from '../flame/Toolbar';
import { Difference } from './Difference';
import { Sides } from './Sides';

async function load(params: Params | null, signal: AbortSignal) {
  if (!params) return null;
  const diff = await getRange<Diff>('diff', params, signal);
  const base = resolveBase(params.base_from, params.base_until, diff.asked, diff.now);
  const a = base ?? { from: diff.base_from, until: diff.base_until };
  return { diff, ranges: rangesOf(diff, { a, b: diff.asked }, diff.now) };
}

export function Compare() {
  const place = usePlace();
  const { base_query, base_from, base_until } = place;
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
        {(compared) => {
          if (!compared) {
            return (
              <Empty title="Choose what to compare">
                <p>
                  Pick an earlier range, or two subtasks, pods or nodes. Or give A a selector or a range of
                  its own.
                </p>
              </Empty>
            );
          }
          const { diff } = compared;
          // Code that is focused on may well run on one side only.
          const sides = [diff.total, diff.base_total].filter((it) => it > 0).length;
          if (sides >= (place.focus ? 1 : 2)) return <Difference {...compared} />;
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
              <p>
                A comparison needs both. Check the selectors, the ranges{place.focus && ', the focus'} and the
                type.
              </p>
            </Empty>
          );
        }}
      </Loaded>
    </>
  );
}
