/** A function's lines with their times, and their text if the user has given the file. That is never sent anywhere. */

import { get, labelValues, type Params, pinned } from '../../api/client';
import { useAnswer } from '../../api/hooks';
import type { FrameKind, Graph, LineTime } from '../../api/types';
import { lineTimes } from '../../graph/functions';
import { counted, visible } from '../../model/format';
import { baseName, dedented, labelsIn, sourceLink, withContext } from '../../model/source';
import { Table } from '../../parts/controls';
import { chosenFiles } from '../../parts/files';
import { Loaded } from '../../parts/states';
import { usePlace } from '../../place';
import { Store, useStore } from '../../store';
import type { Profile } from './Flame';
import { TimeCell } from './Functions';
import { graphRoute } from './request';

/** Each file's lines, by its name. */
const sources = new Store<ReadonlyMap<string, string[]>>(new Map());
/** The name of the latest, which may be of no use. */
const latest = new Store<string | undefined>(undefined);

export function keepSources(files: File[]): void {
  for (const file of files) {
    // A folder cannot be read, and is then reported as the wrong file.
    void file
      .text()
      .then((text) => sources.set(new Map(sources.value).set(file.name, text.split(/\r\n|\r|\n/))))
      .catch(() => undefined)
      .finally(() => latest.set(file.name));
  }
}

interface Question {
  capture?: string;
  name: string;
  params: Params;
}

async function loadLines({ capture, name, params }: Question, signal: AbortSignal): Promise<LineTime[]> {
  if (!capture)
    return (await get<{ lines: LineTime[] }>('lines', { ...params, function: name }, signal)).lines;
  return lineTimes((await get<Graph>(graphRoute(capture), { ...params, lines: 'true' }, signal)).nodes, name);
}

/** The template, and those of its labels that have one value in the selection. */
async function loadLinks({ query, from, until, type }: Params, signal: AbortSignal) {
  const template = (await get<{ source_url: string | null }>('settings', {}, signal)).source_url ?? '';
  const lists = labelsIn(template).map(async (label) => {
    const [value, other] = await labelValues(label, { query, from, until, type }, signal);
    return value !== undefined && other === undefined ? [[label, value] as const] : [];
  });
  return { template, labels: new Map((await Promise.all(lists)).flat()) };
}

export function Lines({ profile: { graph, tree }, name }: { profile: Profile; name: string }) {
  const { capture, query, type, focus, hide } = usePlace();
  const params = { query, type, focus, hide, ...(!capture && pinned(graph)) };
  const answer = useAnswer(loadLines, { capture, name, params });
  const links = useAnswer(loadLinks, params).data;
  const [texts, given] = [useStore(sources), useStore(latest)];
  const kind: FrameKind = tree.frames.find((it) => it.node.name === name)?.node.kind ?? 'native';
  const link = (line: LineTime) =>
    links?.template && sourceLink(links.template, { ...line, name, kind }, links.labels);
  const missing = labelsIn(links?.template ?? '').filter((it) => !links?.labels.has(it));
  return (
    <Loaded answer={answer}>
      {(lines) => {
        const files = byFile(lines);
        if (files.length === 0) return <p class="quiet">Its lines are not known.</p>;
        const wanted = [...new Set(files.map(([first]) => baseName(first?.file ?? '')))].filter(
          (it) => it && !texts.has(it),
        );
        const hasBuilds = new Set(files.map(([first]) => first?.build)).size > 1;
        const unknown = lines.find((it) => it.line === undefined);
        const cell = { whole: graph.total, unit: graph.unit, isExact: true };
        return (
          <>
            {hasBuilds && (
              <p class="warn-text">The range has several builds of it. A source file fits at most one.</p>
            )}
            {files.map((own) => {
              const { file = '', build = '' } = own[0] ?? {};
              const [text, times] = [texts.get(baseName(file)), new Map(own.map((it) => [it.line ?? 0, it]))];
              const shown = withContext([...times.keys()], text?.length ?? 0);
              const code = text && dedented(shown.map((line) => text[line - 1] ?? ''));
              const title = `Lines of ${visible(baseName(file)) || 'its file'}${hasBuilds ? `, build ${visible(build.slice(0, 8))}` : ''}`;
              return (
                <Table
                  key={`${build} ${file}`}
                  class="functions lines"
                  label={title}
                  titles={[title, '#Self', '#Total']}
                >
                  <tbody>
                    {shown.map((line, index) => {
                      const time = times.get(line);
                      const address = time && link(time);
                      return (
                        <tr key={line} class={time ? undefined : 'quiet'}>
                          <th scope="row" title={`${visible(file)}:${line}`}>
                            {address ? (
                              <a href={address} target="_blank" rel="noreferrer">
                                {line}
                              </a>
                            ) : (
                              <span>{line}</span>
                            )}
                            {code && <code>{visible(code[index] ?? '')}</code>}
                          </th>
                          {time ? <TimeCell value={time.self} {...cell} /> : <td />}
                          {time ? <TimeCell value={time.total} {...cell} /> : <td />}
                        </tr>
                      );
                    })}
                    {unknown && own === files.at(-1) && (
                      <tr>
                        <th scope="row">
                          <em>line not known</em>
                        </th>
                        <TimeCell value={unknown.self} {...cell} />
                        <TimeCell value={unknown.total} {...cell} />
                      </tr>
                    )}
                  </tbody>
                  {text && own.some(({ line = 0 }) => line > text.length) && (
                    <caption class="warn-text">
                      This file has only {counted(text.length, 'line')}, so it is another version.
                    </caption>
                  )}
                </Table>
              );
            })}
            {missing.length > 0 && (
              <p class="quiet">
                For links to the source, narrow the selector to one {visible(missing.join(' and one '))}.
              </p>
            )}
            {wanted.length > 0 && (
              <label class="drop slim">
                <span>
                  Drop {visible(wanted.join(' or '))} here to see the text. It stays in your browser.
                  {given !== undefined && ` The last file was ${visible(given)}.`}
                </span>
                <input
                  type="file"
                  multiple
                  aria-label="Source files"
                  onChange={(event) => keepSources(chosenFiles(event))}
                />
              </label>
            )}
          </>
        );
      }}
    </Loaded>
  );
}

/** The known lines of each build's file. */
function byFile(lines: LineTime[]): LineTime[][] {
  const files = new Map<string, LineTime[]>();
  for (const line of lines.filter((it) => it.line !== undefined)) {
    const key = JSON.stringify([line.build, line.file]);
    files.set(key, [...(files.get(key) ?? []), line]);
  }
  return [...files.values()];
}
