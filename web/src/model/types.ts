/** The types of profiles, by the names that people know them by. */

/** A title, and for thread time what its rate counts. */
const OWN: Partial<Record<string, readonly [title: string, workers?: string]>> = {
  on_cpu: ['On-CPU', 'cores'],
  off_cpu: ['Off-CPU', 'threads'],
  full: ['Full', 'threads'],
  alloc: ['Allocation'],
  faults: ['Faults'],
  blocker: ['Lock holders', 'threads waiting'],
  wait_count: ['Wait counts'],
};

/** By the first two parts of an imported type's id. */
const IMPORTED: Partial<Record<string, string>> = {
  'memory:inuse_space': 'Heap in use',
  'memory:inuse_objects': 'Objects in use',
  'memory:alloc_space': 'Allocated bytes',
  'memory:alloc_objects': 'Allocated objects',
  'process_cpu:samples': 'CPU samples',
  'wall:wall': 'Wall time',
  'mutex:delay': 'Time waited for locks',
  'mutex:contentions': 'Waits for locks',
  'block:delay': 'Time blocked',
  'block:contentions': 'Times blocked',
  'goroutine:goroutine': 'Goroutines',
  'goroutines:goroutine': 'Goroutines',
};

export const OWN_TYPES = Object.keys(OWN);

export function isImported(type: string): boolean {
  return type.includes(':');
}

/** `among` are the types that it stands beside. One whose title another has too also shows its id. */
export function typeTitle(type: string, among: string[] = []): string {
  const plain = (id: string) => {
    const [family = '', measure = ''] = id.split(':');
    if (!isImported(id)) return OWN_TYPES.includes(id) ? (OWN[id]?.[0] ?? id) : id;
    const words = measure.replaceAll('_', ' ');
    return IMPORTED[`${family}:${measure}`] ?? (family === measure ? words : `${words} (${family})`);
  };
  return among.some((it) => it !== type && plain(it) === plain(type))
    ? `${plain(type)}: ${type}`
    : plain(type);
}

export function workersOf(type = 'on_cpu'): string | undefined {
  return OWN[type]?.[1];
}
