// What podwayctl gives the page. The Go types of the same names in view.go describe the fields.

type Verdict = "allowed" | "denied" | "dry-run" | "refused" | "unanswered";

interface Snapshot {
  live: boolean;
  time: string;
  spans: string[];
  firstSpan: string;
  views: Record<string, View>;
  suggestions: string[];
}

interface View {
  ends: End[];
  links: Link[];
  notes: string[];
  failure: string;
}

interface End {
  id: string;
  group: string;
  name: string;
  kind: "workload" | "node" | "outside";
  members: string[];
  memberCount: number;
  suggestion: number;
  /** The page sets this if it has split the namespace. The group is then the section. */
  section?: {namespace: string; title: string};
}

interface Traffic {
  connections: number;
  sent: number;
  received: number;
}

interface Link extends Traffic {
  from: string;
  to: string;
  last: string;
  verdicts: Verdict[];
  dns: boolean;
  ports: Port[];
  morePorts: number;
  suggestion: number;
}

interface Port extends Traffic {
  port: string;
  service: string;
  verdict: Verdict;
  policy: string;
}

// What the page makes of it.

/** What the reader has chosen to see. */
interface Choices {
  hideDNS: boolean;
  onlyFailed: boolean;
  /** An end that is shown with its neighbours alone. */
  alone: string;
  /** The groups that show their ends. */
  open: Set<string>;
}

/** A card stands for one end, or for all ends of a closed group. */
interface Card {
  id: string;
  group: string;
  ends: End[];
  closed: boolean;
  links: Link[];
}

/** A line stands for all links between two cards, in one direction. */
interface Line {
  id: string;
  from: string;
  to: string;
  links: Link[];
}

interface Scene {
  ends: Map<string, End>;
  links: Link[];
  cards: Map<string, Card>;
  lines: Map<string, Line>;
  /** The card that shows each end. */
  cardOf: Map<string, string>;
}

interface Point {
  x: number;
  y: number;
}

interface Rect extends Point {
  width: number;
  height: number;
}

interface Picture {
  cards: Map<string, Rect>;
  /** The frames of the open groups. */
  frames: Map<string, Rect>;
}

/** What the panel describes: a card or an end by its ID, or the links between two of them. */
type Subject = {id: string} | {from: string; to: string};
