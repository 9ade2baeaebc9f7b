/** Files that are dropped on the page, or chosen. */

import type { TargetedEvent } from 'preact';

function hasFiles(event: DragEvent): boolean {
  return event.dataTransfer?.types.includes('Files') ?? false;
}

/** The handlers that make an element take dropped files, and keep them from those around it. */
export function dropHandlers(take: (files: File[]) => void) {
  const keep = (event: DragEvent) => {
    if (!hasFiles(event)) return false;
    event.preventDefault();
    event.stopPropagation();
    return true;
  };
  return {
    onDragOver: (event: DragEvent) => void keep(event),
    onDrop: (event: DragEvent) => {
      if (keep(event)) take(Array.from(event.dataTransfer?.files ?? []));
    },
  };
}

/** Empties the input, so that the same file can be chosen again. */
export function chosenFiles({ currentTarget }: TargetedEvent<HTMLInputElement>): File[] {
  const files = Array.from(currentTarget.files ?? []);
  currentTarget.value = '';
  return files;
}
