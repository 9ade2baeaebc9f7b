/** Uploads profiles. A dropped file is sent only on a click, as it may be source code that missed its place. */

import { upload } from '../api/client';
import { useAction } from '../api/hooks';
import type { Receipt } from '../api/types';
import { amount, sentence, visible } from '../model/format';
import { rangeParams } from '../model/range';
import { narrow } from '../model/selector';
import { typeTitle } from '../model/types';
import { Form } from '../parts/controls';
import { chosenFiles } from '../parts/files';
import { Link } from '../parts/Link';
import { Failed } from '../parts/states';
import { forgettings } from '../api/token';
import { go } from '../place';
import { Store, useStore } from '../store';

const UNITS = ['samples', 'milliseconds', 'microseconds', 'nanoseconds'];

type Labelled = Receipt & { label: string };

interface Staged {
  id: number;
  file: File;
  /** Once it is stored. Sent again, it would count again. */
  receipt?: Labelled;
}

const staged = new Store<Staged[]>([]);
forgettings.followers.add(() => staged.set([]));

export function stage(files: File[]): void {
  const first = (staged.value.at(-1)?.id ?? 0) + 1;
  staged.set(files.map((file, index) => ({ id: first + index, file })));
  go({ view: 'upload' });
}

export function Upload() {
  return (
    <>
      <label class="drop">
        <strong>Drop a profile anywhere on the page, or choose one</strong>
        <span class="quiet">
          JFR, pprof, OTLP, the text of perf script, .cpuprofile or folded stacks, plain or gzipped
        </span>
        <input type="file" multiple aria-label="Profiles" onChange={(event) => stage(chosenFiles(event))} />
      </label>
      {useStore(staged).map((it) => (
        <One key={it.id} {...it} />
      ))}
    </>
  );
}

function One({ id, file, receipt }: Staged) {
  const action = useAction();
  const send = (field: (name: string) => string) => {
    // The label keeps it apart from other uploads of the service, whose times may overlap.
    const label = Date.now().toString(36);
    const name = field('name').replace(/\{|$/, (brace) => `{upload=${label}${brace ? ',' : '}'}`);
    const params = { name, units: field('units') };
    if (action.isBusy) return;
    action.run(async () => {
      const stored = { ...(await upload(file, params)), label };
      staged.set(staged.value.map((it) => (it.id === id ? { ...it, receipt: stored } : it)));
    });
  };
  const stem = file.name
    .replace(/\.gz$/, '')
    .replace(/(.)\.[^.]*$/, '$1')
    .replace(/[{}]/g, '_');
  return (
    <section aria-label={file.name}>
      <h2>
        {visible(file.name)} <small>{amount(file.size, 'bytes')}</small>
      </h2>
      {receipt ? (
        <Stored receipt={receipt} />
      ) : (
        <Form class="scope" label="Upload" onSubmit={send} onInput={action.dismiss}>
          <label class="field">
            <span>Service</span>
            <input name="name" defaultValue={stem} required title="It may have labels: checkout{env=prod}" />
          </label>
          <label class="field">
            <span>Folded text counts</span>
            <select name="units">
              <option value="">the usual</option>
              {UNITS.map((it) => (
                <option key={it}>{it}</option>
              ))}
            </select>
          </label>
          <button class="primary" aria-busy={action.isBusy}>
            {action.isBusy ? 'Uploading…' : 'Upload'}
          </button>
        </Form>
      )}
      <Failed action={action} />
    </section>
  );
}

function Stored({ receipt: { service_name, from, until, types, notes, label } }: { receipt: Labelled }) {
  if (from === null || until === null) return <p>It has no samples, so nothing was stored.</p>;
  const scope = {
    query: narrow(undefined, { service_name, source: 'push', upload: label }),
    ...rangeParams({ from, until }),
  };
  const ids = types.map(({ id }) => id);
  return (
    <>
      <ul class="matches" aria-label="Stored">
        {types.map(({ id, unit, total }) => (
          <li key={id}>
            <Link to={{ ...scope, view: 'flame', type: id }}>{visible(typeTitle(id, ids))}</Link>{' '}
            {amount(total, unit)}
          </li>
        ))}
      </ul>
      {notes.map((note) => (
        <p key={note} class="quiet">
          {visible(sentence(note))}
        </p>
      ))}
    </>
  );
}
