/** The server's answers, as /api/openapi.json describes them. Times are Unix milliseconds. */

/** The windows that an answer counted. */
export interface Covered {
  from: number;
  until: number;
  /** The time that really passed, if the clock went back between the two. */
  duration?: number;
  /** Whether the values are averages of snapshots, and no sums. */
  average?: boolean;
  /** Whether some of the total is from an upload that did not say how long it took. */
  no_duration?: boolean;
  /** Pushed time that did not count, as agents measured the same. */
  pushed_left_out?: number;
}

/** What the page notes beside an answer: the range that it asked for, and what `now` was. */
export interface Asked {
  asked: Covered;
  now: number;
}

export interface Totalled extends Covered {
  unit: string;
  total: number;
}

export type FrameKind = 'native' | 'kernel' | 'java' | 'python' | 'synthetic';

export interface FunctionTime {
  name: string;
  kind: FrameKind;
  self: number;
  total: number;
}

export interface GraphNode extends FunctionTime, Spot {
  parent: number | null;
}

export interface Graph extends Totalled {
  nodes: GraphNode[];
}

export interface DiffNode extends GraphNode {
  base_self: number;
  base_total: number;
}

export interface Diff extends Totalled {
  base_total: number;
  base_from: number;
  base_until: number;
  base_duration?: number;
  base_pushed_left_out?: number;
  base_no_duration?: boolean;
  nodes: DiffNode[];
}

export interface Top extends Totalled {
  functions: FunctionTime[];
  omitted: number;
}

export type Labels = Partial<Record<string, string>>;

export interface Series extends Covered {
  labels: Labels;
  total: number;
  points: { time: number; value: number; duration?: number }[];
}

export interface Timeline extends Totalled {
  step: number;
  series: Series[];
  oom_kills: { time: number; pid: number; labels: Labels }[];
}

/** A line that is not known has none of these. */
export interface Spot {
  file?: string;
  line?: number;
  build?: string;
}

export interface LineTime extends Spot {
  self: number;
  total: number;
}

export interface WaitGroup {
  labels: Labels;
  count: number;
  p50: number;
  p99: number;
  longest: number;
}

export interface Deadlock extends Covered {
  id: string;
  threads: {
    tid: number;
    labels: Labels;
    lock: string | null;
    held_by: string | null;
    stack: (Spot & { name: string; kind: FrameKind })[];
  }[];
}

export interface Receipt {
  status: string;
  service_name: string;
  from: number | null;
  until: number | null;
  types: { id: string; unit: string; total: number }[];
  notes: string[];
}

export interface Time {
  total: number;
  busy: number;
  states: Partial<Record<string, number>>;
  waits: Partial<Record<string, number>>;
}

export interface Skew {
  ratio: number;
  subtask: string | null;
  /** Only for a stage. */
  tasks?: number;
  median?: number;
  longest?: number;
  running?: boolean;
}

export interface Subtask {
  subtask: string;
  time: Time;
}

export interface Parallel {
  time: Time;
  allocation: { bytes_per_second: number } | null;
  skew: Skew | null;
  subtasks: Subtask[];
}

export interface Operator extends Parallel {
  operator: string | null;
  description?: string;
  call_site?: string;
}

export interface Vertex extends Parallel {
  vertex: string | null;
  vertex_id: string | null;
  operators: Operator[];
}

export interface JobName {
  job: string | null;
  job_id: string | null;
}

export interface Job extends JobName, Covered {
  time: Time;
  edges: { from: string; to: string }[];
  vertices: Vertex[];
}

export interface SharedCost {
  jobs: JobName[];
  gc: Time;
  jit: Time;
  state: Time;
  checkpoint: Time;
}

export interface Operators extends Totalled {
  jobs: Job[];
  shared: SharedCost[];
}

export interface Finding {
  vertex: string | null;
  vertex_id: string | null;
  operator: string | null;
  query: string;
  type: string;
}

export interface Verdict extends JobName {
  verdict: 'bottleneck' | 'none' | 'unknown';
  text: string;
  bottleneck: Finding | null;
}

export interface Verdicts {
  jobs: Verdict[];
}

export interface Agent {
  instance: string;
  node: string;
  status: 'live' | 'lost' | 'stopped' | 'replaced';
  version: string;
  kernel: string;
  architecture: string;
  features: string[];
  scope: string;
  last_contact: number;
  clock_skew: number;
  drops: Record<string, number>;
  whole_stacks: number | null;
  unsent_batches: number;
  problems: string[];
}

export interface CaptureAgent {
  instance: string;
  node: string;
  status: 'asked' | 'running' | 'complete' | 'incomplete';
  error: string | null;
  threads: number | null;
  progress: number;
  captured: number;
}

export interface Capture {
  id: number;
  status: 'running' | 'complete' | 'partial' | 'failed';
  error: string | null;
  query: string;
  duration: number;
  frequency: number;
  depth: number | null;
  created: number;
  stopped: number | null;
  progress: number;
  agents: CaptureAgent[];
}
