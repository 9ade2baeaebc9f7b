/** What makes a comparison's ranges mislead. */

import type { Diff } from '../../api/types';
import { isUneven, type Ranges } from '../../graph/comparison';
import { span } from '../../model/format';
import { isPartlyFilled, isWidened, length, overlap } from '../../model/range';
import { leftOut, RangeNotice, widening } from '../../parts/Coverage';
import { usePlace } from '../../place';
import { hasRate } from '../../model/rates';

export function Caveats({ diff, ranges }: { diff: Diff; ranges: Ranges }) {
  const { asked, covered, spans } = ranges;
  const { query = '{}', base_query = query } = usePlace();
  const caveats = (['a', 'b'] as const).flatMap((side) => {
    const name = side.toUpperCase();
    const [filled, whole] = [span(length(covered[side])), span(length(spans[side]))];
    return [
      isWidened(covered[side], asked[side]) && widening(name, covered[side]),
      leftOut(name, side === 'a' ? diff.base_pushed_left_out : diff.pushed_left_out),
      hasRate(spans[side]) &&
        isPartlyFilled(covered[side], spans[side]) &&
        `${name} has samples in only ${filled} of its ${whole}; the rest counts as no time spent.`,
    ];
  });
  const shared = base_query === query ? overlap(covered.a, covered.b) : 0;
  if (shared > 0) caveats.push(`A and B both count the same ${span(shared)}, which hides differences.`);
  if (isUneven(diff, ranges))
    caveats.push(
      `A spans ${span(length(spans.a))} and B ${span(length(spans.b))}, and an upload in them has no duration. So only their shares can be compared.`,
    );
  return <RangeNotice text={caveats.filter(Boolean).join(' ')} />;
}
