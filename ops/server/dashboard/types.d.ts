// What the server sends, as far as the pages read it. Times are ISO text unless they are numbers of milliseconds.

type Child = Node | string | number | false | null | undefined | Child[];
type Values = Record<string, string | undefined>;
type Query = Record<string, string | number | boolean | null | undefined | string[]>;
type Role = "read" | "produce" | "operate";
type Tone = "good" | "info" | "warn" | "bad" | "quiet";

/** `load` is called at each poll, and `view` after it and after any other change. */
interface View {
  load(): Promise<unknown>;
  view(): Child;
  /** Whether to poll more often, because text is being written. */
  isLive?(): boolean;
}

interface Page<T> {
  items: T[];
  cursor: string | null;
}

interface Cost {
  cost: number;
  unpriced: number;
}

interface Usage extends Cost {
  requests: number;
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
  reasoning_tokens: number;
}

interface StepInfo {
  id: string;
  run_id: string;
  step: string;
  idempotency_key: string;
  kind: string;
  name: string;
  status: string;
  attempts: number;
  since: string;
  waits_for: string;
  cause: string | null;
  error: string | null;
  output: string | null;
  traceback: string | null;
  arguments: unknown;
}

interface RunBasics {
  id: string;
  status: string;
  stopping: string | null;
  kind: string;
  name: string;
  session_id: string;
  parent_id: string | null;
  usage: Usage;
  accepted: string;
  ended: string | null;
}

interface RunRow extends RunBasics {
  why: string | null;
  index?: number;
}

interface Run extends RunBasics {
  joined_id: string | null;
  batch: string | null;
  principal: string | null;
  tenant: string | null;
  metadata: object;
  labels: Record<string, string>;
  waits_for: string | null;
  error: string | null;
  steps: StepInfo[];
  progress: { done: number; total: number | null; message: string | null } | null;
  detached: boolean;
  paused: boolean;
  priority: number;
  result: unknown;
}

interface ParkedGroup {
  id: string;
  cause: string;
  agent: string | null;
  name: string;
  count: number;
  since: string;
  until: string;
  latest: StepInfo | null;
}

interface Asking {
  id: string;
  run_id: string;
  session_id: string;
  principal: string | null;
  metadata: object;
  asked: string;
  expires: string | null;
  problem: string | null;
}

interface Approval extends Asking {
  tool: string;
  arguments: unknown;
}

interface Question extends Asking {
  question: string;
  choices: string[] | null;
}

interface Queue {
  name: string;
  queued: number;
  limited: number;
  delayed: number;
  running: number;
  workers: number;
  due: number;
  demand: number;
  oldest_seconds: number;
  timer_lag_seconds: number;
  paused: boolean;
}

interface WorkerInfo {
  name: string;
  processes: number;
  running: number;
  queues: string[];
  started: string;
  last_seen: string;
  left_out: Record<string, string>;
}

interface Fleet {
  time: number;
  pending: number;
  parked: number;
  uncertain: number;
  approvals: number;
  questions: number;
  orphaned: number;
  moving: boolean;
  queues: Queue[];
  workers: WorkerInfo[];
  memory: { used_memory?: number; maxmemory?: number };
}

type Sample = Record<"time" | "queued" | "running" | "parked" | "done" | "failed" | "cancelled", number>;

interface Trouble {
  setbacks: { kind: "failing" | "unknown"; count: number; example: StepInfo }[];
  unseen: number;
  paused: string[];
  unrestored: number;
  failures: { id: string; name: string; ended: string; error: string | null }[];
  samples: Sample[];
}

interface NodeInfo {
  address: string;
  up: boolean;
  partitions: number;
  replicas: number | null;
  cpu_seconds: number | null;
  commands_per_second: number | null;
  used_memory: number | null;
  max_memory: number | null;
}

interface Action {
  id: string;
  time: string;
  action: string;
  run_id: string | null;
  runs: string[];
  count: number;
  queue: string | null;
  session: string | null;
  schedule: string | null;
  group: string | null;
  tool: string | null;
  call: unknown;
  arguments: unknown;
  asked: unknown;
  result: unknown;
  compensate: boolean;
  by: string | null;
  token: string | null;
  reason: string | null;
}

interface Declared {
  name: string;
  target: string;
  next_tick: string;
  last_run_id: string | null;
}

interface Schedule extends Declared {
  cron: string;
  timezone: string;
  input: unknown;
  session: string | null;
  principal: string | null;
}

interface Effect {
  run_id: string;
  step: string;
  name: string;
  has_key: boolean;
  has_compensation: boolean;
  is_unknown: boolean;
}

interface Attached {
  number: number;
  name: string | null;
  media_type: string;
  size: number;
}

interface ToolCall {
  name: string;
  arguments: unknown;
  id?: string;
  /** The result of a call that is no step: it was refused, kept from an earlier run, or the answer itself. */
  settled?: { ok: boolean; data: unknown } | null;
}

interface AppendedMessage {
  role: string;
  text: string;
  calls: ToolCall[];
  ok: boolean;
  answers: string | null;
  files: Attached[];
}

/** A journal entry. docs/reference/format.md says which fields each type has. */
interface Moment {
  id: string;
  run: string;
  time: string;
  type: string;
  step: string | null;
  attempt: number | null;
  // biome-ignore lint/suspicious/noExplicitAny: its shape depends on the type
  data?: any;
  kind?: string;
  agent?: string | null;
  name?: string;
  worker?: string;
  mode?: string;
  resumed?: boolean;
  harness?: boolean;
  question?: boolean;
  ok?: boolean;
  restarts?: boolean;
  undoes?: string;
  started?: string;
  cause?: string;
  why?: string;
  output?: string;
  traceback?: string;
  problem?: string;
  decision?: string;
  believed?: boolean;
  status?: string;
  reason?: string;
  volume?: string;
  into?: string;
  total?: number;
  child?: string;
  usage?: Usage;
  text?: string;
  thinking?: string;
  calls?: ToolCall[];
  handoff?: string | null;
  incomplete?: string | null;
  files?: Attached[];
  messages?: AppendedMessage[];
}

interface JournalPage {
  moments: Moment[];
  last: string | null;
  more: boolean;
  /** Where a conversation starts, if that is after its beginning. */
  start?: string | null;
}

/** Some of the steps of a run's descendants that wait for a person, and how many are parked or uncertain. */
interface Below {
  steps: StepInfo[];
  held: number;
  more: boolean;
}

/** The children of one `ctx.call`, `ctx.map` or subagent. */
interface Brood {
  counts: Record<string, number | undefined>;
  usage: Cost;
  matching: number;
  /** When the last of them to end did. */
  ended: string | null;
  items: RunRow[];
}

interface JSON {
  rawJSON?(text: string): object;
  isRawJSON?(value: unknown): boolean;
}
