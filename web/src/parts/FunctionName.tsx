import type { FrameKind } from '../api/types';
import { splitPackage, visible } from '../model/format';
import { usePlace } from '../place';
import { Link } from './Link';

interface Props {
  name: string;
  kind: FrameKind;
  isLink?: boolean;
}

/** Where there is no room, a Java method loses its package first. The link selects the function. */
export function FunctionName({ name, kind, isLink = true }: Props) {
  const place = usePlace();
  const [outer, inner] = kind === 'java' ? splitPackage(name) : ['', name];
  const content = (
    <>
      <i class={`kind-${kind}`} title={kind} />
      {outer && <span class="package">{visible(outer)}</span>}
      <span>{visible(inner)}</span>
    </>
  );
  const shared = { class: 'function', title: visible(name) };
  return isLink ? (
    <Link to={{ ...place, function: name }} {...shared}>
      {content}
    </Link>
  ) : (
    <span {...shared}>{content}</span>
  );
}
