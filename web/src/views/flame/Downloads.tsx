import { download, pinned } from '../../api/client';
import { useAction } from '../../api/hooks';
import type { Asked, Covered } from '../../api/types';
import { Failed } from '../../parts/states';
import { usePlace } from '../../place';
import { graphRoute } from './request';

const FORMATS = [
  ['svg', 'SVG', '.svg'],
  ['pprof', 'pprof', '.pb.gz'],
  ['folded', 'folded', '.folded'],
  ['otlp', 'OTLP', '.otlp'],
  ['speedscope', 'speedscope', '.speedscope.json'],
] as const;

/** The files hold the windows that are on the screen, and all of their frames. Only the picture is inverted, as tools would take callers for callees. */
export function Downloads({ covered }: { covered: Covered & Asked }) {
  const { capture, query, type = 'on_cpu', group_by, focus, hide, inverted } = usePlace();
  const action = useAction();
  const { run, isBusy } = action;
  const stem = `${capture ? `capture-${capture}-` : ''}${type}`.replace(/[^\w-]/g, '_');
  const save = (format: string, ending: string) =>
    download(
      graphRoute(capture),
      {
        query,
        type,
        group_by,
        focus,
        hide,
        inverted: format === 'svg' ? inverted : undefined,
        format,
        ...(!capture && pinned(covered)),
      },
      stem + ending,
    );
  return (
    <>
      <div class="field" role="group" aria-label="Download" aria-busy={isBusy}>
        <span>Download</span>
        {FORMATS.map(([format, text, ending]) => (
          <button key={format} onClick={() => run(() => save(format, ending))}>
            {text}
          </button>
        ))}
      </div>
      <Failed action={action} />
    </>
  );
}
