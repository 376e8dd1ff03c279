import {
  Activity,
  CircleDollarSign,
  Code,
  FileText,
  GitBranch,
  Globe,
  KeyRound,
  type LucideIcon,
  ShieldQuestion,
  ShieldX,
  SquareTerminal,
} from "lucide-react";

import type { Schemas } from "../../api";
import {
  formatBytes,
  formatDuration,
  formatMoney,
  formatNumber,
  humanize,
  plural,
  secondsBetween,
  type Tone,
} from "../../ui";
import { requestLine } from "./egress";
import { PAUSE_REASONS, STOP_REASONS } from "./model";

type Event = Schemas["AuditEvent"];
type Ending = Extract<Event, { kind: "exec.ended" }>;

export interface Entry {
  event: Event;
  icon: LucideIcon;
  title: string;
  /** A command, a request or a path. */
  subject?: string;
  note?: string;
  outcome?: { tone: Tone; text: string };
}

function outcomeOf({ data: { status, exit_code, signal, reason } }: Ending): Entry["outcome"] {
  const text = reason
    ? humanize(reason)
    : exit_code != null
      ? `Exit ${exit_code}`
      : status === "exited"
        ? `Signal ${signal}`
        : humanize(status);
  return { tone: exit_code === 0 ? "success" : "danger", text };
}

function describe(event: Event, endings: Map<string, Ending>): Partial<Entry> {
  switch (event.kind) {
    case "exec.started": {
      const { command, argv, pty, exec_id } = event.data;
      const ending = endings.get(exec_id);
      return {
        icon: SquareTerminal,
        title: pty ? "Terminal" : "Command",
        subject: command ?? argv?.join(" "),
        note: ending && formatDuration(secondsBetween(event.time, ending.time)),
        outcome: ending && outcomeOf(ending),
      };
    }
    case "exec.ended":
      return { icon: SquareTerminal, title: "An earlier command ended", outcome: outcomeOf(event) };
    case "exec.refused":
      return {
        icon: SquareTerminal,
        title: "Command refused",
        outcome: { tone: "danger", text: humanize(event.data.code) },
      };
    case "exec.accessed":
      return {
        icon: SquareTerminal,
        title: { stdin: "Input sent", attach: "Terminal attached", cancel: "Command cancelled", signal: "Signal sent" }[
          event.data.operation
        ],
      };
    case "code.run":
      return { icon: Code, title: "Code", subject: event.data.code, note: event.data.context_id ?? undefined };
    case "egress.allowed":
      return {
        icon: Globe,
        title: "Request",
        subject: requestLine(event.data),
        note: event.data.rule ?? undefined,
        outcome: { tone: "success", text: "Allowed" },
      };
    case "egress.denied":
      return {
        icon: ShieldX,
        title: "Request",
        subject: requestLine(event.data),
        note: event.data.reason,
        outcome: { tone: "danger", text: "Denied" },
      };
    case "approval.requested":
      return {
        icon: ShieldQuestion,
        title: "Request",
        subject: requestLine(event.data),
        outcome: { tone: "warning", text: "Held for approval" },
      };
    case "approval.decided":
      return { icon: ShieldQuestion, note: humanize(event.data.decision) };
    case "git.pushed":
      return { icon: GitBranch, subject: event.data.repo, note: event.data.updates.map(({ name }) => name).join(", ") };
    case "secret.used":
      return { icon: KeyRound, subject: event.data.name, note: `for ${event.data.host}` };
    case "call.priced": {
      const { host, path, model, input_tokens, output_tokens, cost_usd } = event.data;
      const tokens =
        input_tokens != null && `${formatNumber(input_tokens)} tokens in, ${formatNumber(output_tokens ?? 0)} out`;
      return {
        icon: CircleDollarSign,
        title: "Priced call",
        subject: host + (path ?? ""),
        note: [model, tokens].filter(Boolean).join(", "),
        outcome: { tone: "info", text: formatMoney(cost_usd) },
      };
    }
    case "budget.warning":
    case "budget.exhausted":
      return { icon: CircleDollarSign, subject: event.data.field, note: `${event.data.spent} of ${event.data.limit}` };
    case "file.read":
    case "file.written":
      return { icon: FileText, subject: event.data.path, note: event.data.operation };
    case "file.batch":
      return { icon: FileText, note: `${event.data.operation}, ${plural(event.data.paths.length, "path")}` };
    case "port.accessed":
      return { icon: Globe, subject: `${event.data.method} :${event.data.port}${event.data.path}` };
    case "sandbox.created":
      return { note: `from ${event.data.template}${event.data.warm ? ", warm" : ""}` };
    case "sandbox.paused":
      return { note: PAUSE_REASONS[event.data.reason] };
    case "sandbox.resumed":
      return { note: `after ${formatDuration(event.data.paused_seconds)}` };
    case "sandbox.stopped":
      return { note: STOP_REASONS[event.data.reason] };
    case "snapshot.created":
      return { subject: event.data.name ?? undefined, note: formatBytes(event.data.stored_bytes) };
    default:
      return {};
  }
}

/** One entry for each event, except that a command's end joins its start. */
export function entriesOf(events: Event[]): Entry[] {
  const endings = new Map(
    events.filter((event) => event.kind === "exec.ended").map((event) => [event.data.exec_id, event]),
  );
  const started = new Set(events.filter((event) => event.kind === "exec.started").map((event) => event.data.exec_id));
  return events
    .filter((event) => event.kind !== "exec.ended" || !started.has(event.data.exec_id))
    .map((event) => ({ event, icon: Activity, title: humanize(event.kind), ...describe(event, endings) }));
}
