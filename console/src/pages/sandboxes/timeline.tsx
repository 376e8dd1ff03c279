import { History } from "lucide-react";
import { useState } from "react";

import { useLoad, usePaged, useTextStream } from "../../api";
import { useTraceUrl } from "../../session";
import {
  Badge,
  Button,
  Card,
  CopyButton,
  Dialog,
  Empty,
  ExternalLink,
  formatClock,
  formatMoney,
  formatTime,
  Loaded,
  LogView,
  Pager,
  Segmented,
  Stat,
  useParam,
} from "../../ui";
import { DraftRule } from "./egress";
import { entriesOf, type Entry } from "./events";
import type { Sandbox } from "./model";

const KINDS = [
  { value: "", label: "All" },
  { value: "exec,code", label: "Commands" },
  { value: "egress,approval,git,secret", label: "Network" },
  { value: "file", label: "Files" },
  { value: "call,budget", label: "Cost" },
];

export function Timeline({ sandbox }: { sandbox: Sandbox }) {
  const [kind, setKind] = useParam("kind");
  const query = { sandbox_id: sandbox.id, order: "desc" as const, kind: kind || undefined };
  const events = usePaged(
    ["sandbox-events", query],
    (api, page) => api.GET("/v1/audit", { params: { query: { ...query, ...page } } }),
    { limit: 100, every: 3000 },
  );
  return (
    <>
      <Cost sandbox={sandbox} />
      <Card
        title="Timeline"
        flush
        actions={<Segmented label="Kind of event" value={kind} onChange={setKind} options={KINDS} />}
      >
        <Loaded query={events.query}>
          {({ items }) =>
            items.length === 0 ? (
              <Empty icon={History} title="Nothing of this kind has happened" />
            ) : (
              <ol className="timeline">
                {entriesOf(items).map((entry) => (
                  <Row key={entry.event.seq} entry={entry} sandbox={sandbox} />
                ))}
              </ol>
            )
          }
        </Loaded>
        <Pager paged={events} />
      </Card>
    </>
  );
}

function Cost({ sandbox: { id, created_at, usage } }: { sandbox: Sandbox }) {
  const query = { sandbox_id: id, since: created_at.slice(0, 10) };
  const ledger = useLoad(["sandbox", id, "cost"], (api) => api.GET("/v1/usage", { params: { query } }), {
    every: 5000,
  });
  const part = (field: "compute_usd" | "calls_usd" | "egress_usd") =>
    ledger.data ? formatMoney(ledger.data.items[0]?.[field] ?? 0) : "—";
  return (
    <div className="stats">
      <Stat label="Cost so far" value={formatMoney(ledger.data?.items[0]?.cost_usd ?? usage.cost_usd)} />
      <Stat label="Compute" value={part("compute_usd")} />
      <Stat label="Priced calls" value={part("calls_usd")} />
      <Stat label="Egress" value={part("egress_usd")} />
    </div>
  );
}

function Row({
  entry: { event, icon: Icon, title, subject, note, outcome },
  sandbox,
}: {
  entry: Entry;
  sandbox: Sandbox;
}) {
  const [reading, setReading] = useState(false);
  const exec = event.kind === "exec.started" && sandbox.state === "running" ? event.data.exec_id : undefined;
  return (
    <li>
      <time className="muted small" dateTime={event.time} title={formatTime(event.time)}>
        {formatClock(event.time)}
      </time>
      <span className={`timeline-icon ${outcome?.tone === "danger" ? "danger" : "neutral"}`}>
        <Icon size={14} />
      </span>
      <div className="timeline-text">
        <strong>{title}</strong> {subject && <code>{subject}</code>} {note && <span className="muted">{note}</span>}
      </div>
      <div className="row">
        {event.trace_id && <Trace id={event.trace_id} />}
        {event.kind === "egress.denied" && <DraftRule event={event} />}
        {exec && (
          <Button small onClick={() => setReading(true)}>
            Output
          </Button>
        )}
        {outcome && <Badge tone={outcome.tone}>{outcome.text}</Badge>}
      </div>
      {reading && exec && (
        <Dialog
          wide
          title="Output"
          description={<code className="truncate">{subject}</code>}
          onClose={() => setReading(false)}
        >
          <Output id={sandbox.id} exec={exec} stream="stdout" label="Standard output" />
          <Output id={sandbox.id} exec={exec} stream="stderr" label="Standard error" />
        </Dialog>
      )}
    </li>
  );
}

function Trace({ id }: { id: string }) {
  const href = useTraceUrl()(id);
  if (href)
    return (
      <span className="small">
        <ExternalLink href={href}>Trace</ExternalLink>
      </span>
    );
  return (
    <span className="id muted small" title={id}>
      Trace {id.slice(0, 8)} <CopyButton text={id} label="Copy the trace id" />
    </span>
  );
}

function Output({ id, exec, stream, label }: { id: string; exec: string; stream: "stdout" | "stderr"; label: string }) {
  const text = useTextStream(exec + stream, (api, offset, signal) =>
    api.GET(`/v1/sandboxes/{id}/execs/{exec}/${stream}`, {
      params: { path: { id, exec }, query: { offset, follow: true } },
      parseAs: "stream",
      signal,
    }),
  );
  return (
    <div className="stack tight">
      <h3>{label}</h3>
      <LogView label={label} stream={text} />
    </div>
  );
}
