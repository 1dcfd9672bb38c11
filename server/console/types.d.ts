// The API's answers (docs/openapi.yaml) and what the modules share. Only the type checker reads it.

type Child = Node | string | number | null | undefined | false | Child[];
type Texts = Record<string, string>;

/** What a view is given. `signal` is aborted when the operator leaves it. */
interface View {
  root: HTMLElement;
  path: string;
  name: string;
  query: Texts;
  signal: AbortSignal;
}

interface Column<T> {
  title: string;
  cell: (item: T) => Child;
  /** Its classes: number, nowrap, wide or buttons. */
  kind?: string;
}

interface Counters { received: number; delivered: number; deferred: number; rejected: number }
interface Backlog { queued: number; deferred: number; held: number; oldestDue: string | null }

interface Pause {
  kind: string;
  name: string;
  since: string;
  reason?: string | null;
  cause?: string;
}

interface Limits {
  connections: number | null;
  messagesPerMinute: number | null;
  messagesPerConnection?: number | null;
  connectionsPerMinute?: number | null;
}

/** A zone or a provider. */
interface Outlet {
  name: string;
  pause: Pause | null;
  counters: Counters;
  backlog: Backlog;
  lastFailure: { time: string; id: string; domain: string; reply: string } | null;
  limits: Limits;
  failedInARow: number;
  runs?: boolean;
  runsHere?: boolean;
  sending?: number;
}

interface Gate {
  kind: string;
  name: string;
  source: string | null;
  connections: number;
  holdsMail: boolean;
  slowedToPerMinute: number | null;
  limits: Limits;
}

interface Site {
  name: string;
  provider: string;
  zone: string;
  source: string | null;
  connections: number;
  window: number;
  roundTripMs: number | null;
  messagesPerConnection: number;
  boundText: string | null;
}

interface FailingWebhook {
  name: string;
  backlog: number;
  oldest: string;
  failure: string;
}

interface Status {
  node: string;
  time: string;
  started: string;
  counted: string | null;
  storeAvailable: boolean;
  shortage: string | null;
  redisAway: boolean;
  failingWebhooks: FailingWebhook[];
  deadNodes: DeadNode[];
  zones: Outlet[];
  providers: Outlet[];
  sites: Site[];
  shaping: Gate[];
  pauses: Pause[];
}

/** A source address that a domain refuses. */
interface Listing { id: string; address: string; domain: string; response: string }

interface Point { time: string; seconds: number; counts: Counters; backlog: Backlog }
interface Series { stepSeconds: number; points: Point[] }
interface Utterance { time: number; tnx: string; message: string }

interface Row {
  id: string;
  seq: string;
  zone: string;
  recipient: string;
  state: string;
  created: string;
  due: string;
  attempts: number;
  lastAttempt: string | null;
  reply: string | null;
}

interface FoundRow extends Row {
  sender: string;
  user: string | null;
  tenant: string | null;
  tags?: string[];
  subject: string;
}

interface WaitingRow extends Row {
  why: { code: string; text: string; until: string | null; site?: Site };
  trace?: Utterance[];
}

interface Message {
  sender: string;
  user: string | null;
  subject: string;
  tags?: string[];
  meta?: Record<string, any>;
  rows: WaitingRow[];
  cursor: string | null;
}

/** docs/reference/events.md lists the other fields. */
interface MailEvent { event: string; time: string; conversation?: Utterance[]; [key: string]: any }

interface Story {
  events: MailEvent[];
  /** The console adds it, also if `events` does not go back so far. */
  queued?: MailEvent;
  recipients: Record<string, { to: string; fate: string; time: string }>;
  cursor: string | null;
}

interface Tally { examined: number; changed: number; unchanged: number; busy: number }
interface Suppression { id: string; created: string; address?: string; domain?: string }

interface ScopedSuppression {
  address: string;
  list?: string | null;
  reason: string;
  created?: string | null;
  expires?: string | null;
}

interface Adoption { adoptedBy: string; adoptedAt: string; adopted: number }
interface DeadNode extends Adoption { id: string; host: string; renewed: string }

interface ClusterNode extends Partial<Adoption> {
  id: string;
  state: string;
  self: boolean;
  host?: string;
  renewed?: string;
  zones: string[];
  waiting: number;
  claimed: number;
}

interface Tenant {
  name: string;
  created: string;
  quota: { hour: number | null; day: number | null };
  zone: string | null;
  maxSize: number | null;
  returnDomain: string | null;
  forward: boolean;
}

type Figures = Record<"received" | "refused" | "delivered" | "deferred" | "bounced" | "failed"
  | "dropped" | "complaints", number>;

interface Day extends Figures { date: string }

interface Sender extends Figures {
  kind: string;
  name: string;
  backlog: number;
  pause: Pause | null;
}

interface Standing { pause: Pause | null; quotaUsed: { hour: number; day: number }; days: Day[] }
interface Login { login: string; created: string }
interface Token { id: string; name: string | null; created: string }
interface Account { uid: number; name: string | null }
interface DnsRecord { type: string; name: string; value: string }

interface Domain {
  domain: string;
  verified: boolean;
  verifiedBy: string | null;
  missingSince: string | null;
  created: string;
  records: DnsRecord[];
  keys: { selector: string; type: string; state: string; created: string }[];
}

interface Webhook {
  name: string;
  url: string;
  events: string[];
  allowPrivate: boolean;
  backlog: number;
  failure: string | null;
}
