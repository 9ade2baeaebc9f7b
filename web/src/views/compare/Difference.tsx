/** The graph and the table of a comparison. */

import { useCallback, useMemo } from 'preact/hooks';
import type { Diff, DiffNode } from '../../api/types';
import {
  factors,
  functionChanges,
  grade,
  isUneven,
  type Pair,
  type Ranges,
  type Scale,
  scaled,
} from '../../graph/comparison';
import { FlameGraph } from '../../graph/FlameGraph';
import { matchedTime, prunedTime } from '../../graph/search';
import { grow, type Tree } from '../../graph/tree';
import { amount, percent, visible } from '../../model/format';
import { hasRate, rate } from '../../model/rates';
import { titleOf } from '../../model/selector';
import { Table } from '../../parts/controls';
import { Coverage } from '../../parts/Coverage';
import { FunctionName } from '../../parts/FunctionName';
import { Link } from '../../parts/Link';
import { usePlace } from '../../place';
import { MAX_ROWS, SortSwitch } from '../flame/Functions';
import { boundedShare, Matched, PruningNotice, useMarks } from '../flame/marks';
import { Caveats } from './Caveats';

const ROUNDING = 1e-12;
const GRADES = [-3, -2, -1, 0, 1, 2, 3];

const gradeClass = (step: number) => `grade-${step < 0 ? 'less' : 'more'}-${Math.abs(step)}`;
const sign = (change: number) => (change > 0 ? '+' : change < 0 ? '−' : '');
const ofA = (node: DiffNode) => node.base_total;
const ofB = (node: DiffNode) => node.total;

/** Scaling leaves equal values a last digit apart. */
function changeOf({ a, b }: Pair): number {
  return Math.abs(b - a) < ROUNDING * Math.max(a, b) ? 0 : b - a;
}

function relative({ a, b }: Pair): string {
  const change = changeOf({ a, b });
  return a === 0
    ? 'only in B'
    : b === 0
      ? 'only in A'
      : `${sign(change)}${percent(Math.abs(change), a)} in B`;
}

function hasRates(diff: Diff): boolean {
  return hasRate(diff) && !diff.base_no_duration;
}

function written(value: number, scale: Scale, diff: Diff): string {
  const { unit } = diff;
  if (scale === 'share') return percent(value > 1 - ROUNDING ? 1 : value);
  if (!hasRates(diff)) return amount(value, unit);
  return value === 0 ? '0' : `${amount(unit === 'nanoseconds' ? value * 1e9 : value, unit)}/s`;
}

export function Difference({ diff, ranges }: { diff: Diff; ranges: Ranges }) {
  const place = usePlace();
  const title = titleOf(place.query, place.base_query ?? place.query);
  const scale: Scale = place.scale === 'share' || isUneven(diff, ranges) ? 'share' : 'rate';
  const factor = useMemo(() => factors(diff, scale, ranges), [diff, scale, ranges]);
  // A box has both sides' width, so that what one side lacks is still there to see.
  const tree = useMemo(
    () => grow(diff.nodes, (node) => ofA(node) * factor.a + ofB(node) * factor.b),
    [diff, factor],
  );
  const marks = useMarks(tree);
  const write = useCallback((value: number) => written(value, scale, diff), [scale, diff]);
  const colour = useCallback((node: DiffNode) => gradeClass(grade(scaled(node, factor))), [factor]);
  const describe = useCallback(
    (node: DiffNode) => {
      const pair = scaled(node, factor);
      return `A ${write(pair.a)} (${amount(ofA(node), diff.unit)}), B ${write(pair.b)} (${amount(ofB(node), diff.unit)}): ${relative(pair)}`;
    },
    [diff, factor, write],
  );

  const { spans } = ranges;
  const isSameRange = spans.a.from === spans.b.from && spans.a.until === spans.b.until;
  const rates = { a: rate(diff.base_total, spans.a, diff.unit), b: rate(diff.total, spans.b, diff.unit) };
  const pruned = { a: prunedTime(tree, ofA), b: prunedTime(tree, ofB) };
  const side = (name: string, key: keyof Pair, total: number) => (
    <span role="status" aria-label={`Total of ${name}`}>
      <strong class={`side-${name}`}>{name}</strong> <strong>{amount(total, diff.unit)}</strong>
      {diff.average ? ', on average' : hasRates(diff) && `, ${written(rates[key], 'rate', diff)}`}{' '}
      {(key === 'b' || !isSameRange) && <Coverage covered={spans[key]} isLive={false} />}
    </span>
  );
  return (
    <>
      <div class="summary">
        {title && <h2>{visible(title)}</h2>}
        {side('A', 'a', diff.base_total)}
        {side('B', 'b', diff.total)}
        {!isUneven(diff, ranges) && (
          <strong>
            {diff.average ? 'On average' : hasRates(diff) ? 'Per second' : 'In total'}: {relative(rates)}
          </strong>
        )}
        {place.focus && <strong class="warn-text">Only stacks with “{visible(place.focus)}”</strong>}
        <Matched
          marks={marks}
          share={(found) =>
            `${boundedShare(matchedTime(tree, found, ofA), diff.base_total)} of A, ${boundedShare(matchedTime(tree, found, ofB), diff.total)} of B`
          }
        />
      </div>
      <div class="summary quiet">
        <span>
          {scale === 'share'
            ? 'Each side is divided by its own total, which hides how the totals differ.'
            : diff.average
              ? 'Each side is an average of its snapshots.'
              : hasRates(diff)
                ? 'Each side is divided by the length of its range.'
                : 'An upload has no duration, so totals are compared as they are.'}{' '}
          A box is as wide as both together. Narrow boxes rest on few samples, and differ by chance.
        </span>
      </div>
      <Caveats diff={diff} ranges={ranges} />
      {pruned.a + pruned.b > 0 && (
        <PruningNotice
          share={`${percent(pruned.a, diff.base_total)} of A and ${percent(pruned.b, diff.total)} of B`}
          effect="The table leaves that out."
        />
      )}
      <div class="split">
        <FlameGraph
          tree={tree}
          marked={marks.marked}
          describe={describe}
          colour={colour}
          legend={<Grades />}
        />
        <Changes tree={tree} factor={factor} write={write} test={marks.test} />
      </div>
    </>
  );
}

function Grades() {
  return (
    <span class="grades" title="The steps are at 5%, 20% and 50% of the larger side">
      less in B{' '}
      {GRADES.map((step) => (
        <i key={step} class={gradeClass(step)} />
      ))}{' '}
      more in B
    </span>
  );
}

interface ChangesProps {
  tree: Tree<DiffNode>;
  factor: Pair;
  write: (value: number) => string;
  test?: (name: string) => boolean;
}

function Changes({ tree, factor, write, test }: ChangesProps) {
  const place = usePlace();
  const key = place.sort === 'total' ? 'total' : 'self';
  const ranked = useMemo(() => {
    const size = ({ a, b }: Pair) => Math.abs(b - a);
    const present = functionChanges(tree, factor).filter((it) => it[key].a + it[key].b > 0);
    return present.sort((one, other) => size(other[key]) - size(one[key]));
  }, [tree, factor, key]);
  const rows = ranked.filter(({ name }) => test?.(name) ?? true).slice(0, MAX_ROWS);
  return (
    <section class="side">
      <div class="heading">
        <h2>Largest changes</h2>
        {place.function !== undefined && <Link to={{ ...place, function: undefined }}>Clear selection</Link>}
        <SortSwitch />
      </div>
      <Table class="functions changes" label="Largest changes" titles={['Function', '#A', '#B', '#B − A']}>
        <tbody>
          {rows.map(({ name, kind, [key]: pair }) => (
            <tr key={name} aria-current={name === place.function}>
              <th scope="row">
                <FunctionName name={name} kind={kind} />
              </th>
              <td class="number">{write(pair.a)}</td>
              <td class="number">{write(pair.b)}</td>
              <td class="number" title={relative(pair)}>
                {sign(changeOf(pair)) + write(Math.abs(changeOf(pair)))} <i class={gradeClass(grade(pair))} />
              </td>
            </tr>
          ))}
        </tbody>
      </Table>
      {rows.length === 0 && <p class="quiet">No function matches.</p>}
    </section>
  );
}
