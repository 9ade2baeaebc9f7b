/** The table of top functions. */

import { useMemo } from 'preact/hooks';
import { functionTimes } from '../../graph/functions';
import { amount, counted, percent } from '../../model/format';
import { Table, Switch } from '../../parts/controls';
import { FunctionName } from '../../parts/FunctionName';
import { usePlace } from '../../place';
import type { Profile } from './Flame';

export const MAX_ROWS = 100;

export function SortSwitch() {
  return (
    <Switch
      label="Sort"
      name="sort"
      choices={[
        ['self', 'By self'],
        ['total', 'By total'],
      ]}
    />
  );
}

export function TimeCell({
  value,
  whole,
  unit,
  isExact,
}: {
  value: number;
  whole: number;
  unit: string;
  isExact: boolean;
}) {
  return (
    <td class="number">
      {!isExact && '≥'}
      {amount(value, unit)} <small>{percent(value, whole)}</small>
    </td>
  );
}

export function Functions({
  profile: { graph, tree, pruned, top },
  test,
}: {
  profile: Profile;
  test?: (name: string) => boolean;
}) {
  const key = usePlace().sort === 'total' ? 'total' : 'self';
  const ranked = useMemo(() => {
    const all = top ? [...top.functions] : [...functionTimes(tree).values()];
    return all.sort((a, b) => b[key] - a[key] || b.total - a.total);
  }, [tree, top, key]);
  const rows = test ? ranked.filter(({ name }) => test(name)) : ranked;
  const cell = { whole: (top ?? graph).total, unit: graph.unit, isExact: pruned === 0 || top !== undefined };
  return (
    <section class="side">
      <div class="heading">
        <h2>Top functions</h2>
        <SortSwitch />
      </div>
      <Table class="functions" label="Top functions" titles={['Function', '#Self', '#Total']}>
        <tbody>
          {rows.slice(0, MAX_ROWS).map((it) => (
            <tr key={`${it.kind} ${it.name}`}>
              <th scope="row">
                <FunctionName name={it.name} kind={it.kind} />
              </th>
              <TimeCell value={it.self} {...cell} />
              <TimeCell value={it.total} {...cell} />
            </tr>
          ))}
        </tbody>
      </Table>
      <p class="quiet">
        {rows.length === 0 && 'No function matches. '}
        {rows.length > MAX_ROWS && `A search finds ${counted(rows.length - MAX_ROWS, 'more function')}. `}
        {top &&
          top.omitted > 0 &&
          `${counted(top.omitted, 'small function is', 'small functions are')} not loaded.`}
      </p>
    </section>
  );
}
