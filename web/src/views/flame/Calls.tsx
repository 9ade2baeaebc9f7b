/** The callers and callees of one function. */

import { useLayoutEffect, useMemo, useRef } from 'preact/hooks';
import { callsOf, type Neighbour } from '../../graph/functions';
import { amount, counted, percent, visible } from '../../model/format';
import { Table } from '../../parts/controls';
import { FunctionName } from '../../parts/FunctionName';
import { Link } from '../../parts/Link';
import { usePlace } from '../../place';
import type { Profile } from './Flame';
import { MAX_ROWS, TimeCell } from './Functions';
import { keepSources, Lines } from './Lines';
import { dropHandlers } from '../../parts/files';

export function Calls({ profile, name }: { profile: Profile; name: string }) {
  const { graph, tree, pruned } = profile;
  const place = usePlace();
  const { total, self, callers, callees } = useMemo(() => callsOf(tree, name), [tree, name]);
  const heading = useRef<HTMLHeadingElement>(null);
  // The link that led here is gone, and the keyboard's focus would be lost with it.
  useLayoutEffect(() => {
    if (document.activeElement === document.body) heading.current?.focus();
  }, [name]);

  const atLeast = pruned > 0 ? '≥' : '';
  const own = { name: '[self]', kind: 'synthetic', value: self, isFunction: false } as const;
  const table = (title: string, rows: Neighbour[]) => (
    <Table class="functions calls" label={title} titles={[title, '#Share of it']}>
      <tbody>
        {rows.slice(0, MAX_ROWS).map((it) => (
          <tr key={it.name}>
            <th scope="row">
              <FunctionName name={it.name} kind={it.kind} isLink={it.isFunction} />
            </th>
            <TimeCell value={it.value} whole={total} unit={graph.unit} isExact={pruned === 0} />
          </tr>
        ))}
      </tbody>
      {rows.length > MAX_ROWS && (
        <caption>{counted(rows.length - MAX_ROWS, 'smaller one')} not shown</caption>
      )}
    </Table>
  );
  return (
    <section class="side" aria-label="Callers and callees" {...dropHandlers(keepSources)}>
      <div class="heading">
        <h2 ref={heading} class="code" tabIndex={-1}>
          {visible(name)}
        </h2>
        <Link to={{ ...place, function: undefined }}>All functions</Link>
      </div>
      {total === 0 ? (
        <p>It is not among this graph’s {pruned > 0 && 'loaded '}frames.</p>
      ) : (
        <>
          <p>
            <strong>{atLeast + amount(total, graph.unit)}</strong>, {atLeast + percent(total, graph.total)} of
            the graph
          </p>
          <Lines profile={profile} name={name} />
          {table('Callers', callers)}
          {table('Callees', self > 0 ? [...callees, own].sort((a, b) => b.value - a.value) : callees)}
          <p class="quiet">
            A recursive stack counts once: for the caller of its outermost call, and the callee of its
            innermost.
          </p>
        </>
      )}
    </section>
  );
}
