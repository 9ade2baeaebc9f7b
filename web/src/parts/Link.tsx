import type { ComponentChildren } from 'preact';
import { address, go, type Place } from '../place';

interface Props {
  to: Place;
  children: ComponentChildren;
  class?: string;
  title?: string;
  'aria-current'?: 'page' | 'true';
}

/** A real link, so that it opens in a new tab and can be copied. A plain click loads no new page. */
export function Link({ to, ...rest }: Props) {
  const onClick = (event: MouseEvent) => {
    if (event.button !== 0 || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(to);
  };
  return <a href={address(to)} onClick={onClick} {...rest} />;
}
