import "./audit.css";

import { Download, RefreshCw, ScrollText, ShieldCheck } from "lucide-react";
import { useState } from "react";

import { useApiUrl, usePaged } from "../../api";
import { useTeam } from "../../session";
import {
  Badge,
  Button,
  ButtonLink,
  Card,
  type Column,
  DownloadLink,
  Empty,
  formatClock,
  formatDay,
  formatNumber,
  formatTime,
  Id,
  Page,
  PagedTable,
  SelectField,
  shortId,
  TextField,
  type Tone,
  useDebounced,
  useParam,
} from "../../ui";
import { useAllTeams } from "../../ui/whole-list";
import { type AuditEvent, summarize } from "./describe";
import { EventDialog, VerifyDialog } from "./dialogs";
import { SCANNED, search } from "./search";

const options = (labels: Record<string, string>) => Object.entries(labels).map(([label, value]) => ({ value, label }));

const KINDS = options({
  "All events": "",
  "Denied requests": "egress.denied",
  "All requests": "egress,git,call",
  Commands: "exec,code",
  Files: "file",
  Sandboxes: "sandbox,snapshot,link,port",
  Tasks: "task,artifact,input",
  Approvals: "approval",
  "Policy changes": "policy",
  Secrets: "secret",
  "Keys and teams": "key,worker_key,team,tenant",
  "Budgets and breakers": "budget,quota,breaker,alert",
  "Triggers and webhooks": "trigger,webhook",
  "Templates, pools and volumes": "template,pool,volume",
});
const PERIODS = options({
  "Any time": "",
  "Last hour": "3600",
  "Last 24 hours": "86400",
  "Last 7 days": "604800",
  "Last 30 days": "2592000",
});

function toneOf(kind: string): Tone {
  if (/denied|failed|exhausted|refused|breaker\.opened/.test(kind)) return "danger";
  return /warning|alert|requested/.test(kind) ? "warning" : "neutral";
}

function columnsOf(ownTeam: boolean, show: (event: AuditEvent) => void): Column<AuditEvent>[] {
  return [
    {
      header: "Time",
      optional: true,
      cell: ({ time }) => (
        <time className="nowrap muted" dateTime={time} title={formatTime(time)}>
          {formatDay(time)}, {formatClock(time)}
        </time>
      ),
    },
    {
      header: "Event",
      cell: (event) => (
        <div className="audit-event">
          <span>
            <Badge tone={toneOf(event.kind)}>{event.kind}</Badge>
          </span>
          <span className="audit-summary break">{summarize(event).slice(0, 400)}</span>
        </div>
      ),
    },
    {
      header: "Sandbox",
      optional: true,
      cell: ({ sandbox_id: id }) =>
        id && (ownTeam ? <Id id={id} to={`/sandboxes/${id}`} /> : <span className="mono nowrap">{shortId(id)}</span>),
    },
    {
      header: "Actor",
      optional: true,
      cell: ({ actor }) =>
        "key_id" in actor ? (
          <span className="mono nowrap" title={actor.key_id}>
            {shortId(actor.key_id)}
          </span>
        ) : (
          actor.type
        ),
    },
    {
      header: "Actions",
      actions: true,
      cell: (event) => (
        <div className="audit-actions">
          {event.kind === "egress.denied" && ownTeam && (
            <ButtonLink small to={`/policy?deny=${encodeURIComponent(JSON.stringify(event))}`}>
              Draft a rule
            </ButtonLink>
          )}
          <Button small variant="ghost" aria-label={`Details of event ${event.seq}`} onClick={() => show(event)}>
            Details
          </Button>
        </div>
      ),
    },
  ];
}

export function AuditPage() {
  const own = useTeam();
  const teams = useAllTeams().data ?? [];
  const apiUrl = useApiUrl();
  const [kind, setKind] = useParam("kind");
  const [period, setPeriod] = useParam("seconds");
  const [linked] = useParam("q");
  const [typed, setTyped] = useState(linked);
  const [chosen, setChosen] = useState(own.id);
  const [shown, setShown] = useState<AuditEvent | "verdict">();
  const team = chosen === own.id ? "" : chosen;
  const filters = { team, kind, text: useDebounced(typed.trim()), seconds: Number(period) || 0 };
  const paged = usePaged<AuditEvent>(["audit", filters], (api, page) => search(api, filters, page), { limit: 50 });
  const kinds = KINDS.some(({ value }) => value === kind) ? KINDS : [...KINDS, { value: kind, label: kind }];
  const close = () => setShown(undefined);
  return (
    <Page
      title="Audit log"
      description="Recorded outside the sandboxes, linked by hashes, and signed."
      actions={
        <>
          <Button icon={ShieldCheck} onClick={() => setShown("verdict")}>
            Verify chain
          </Button>
          <DownloadLink
            icon={Download}
            download="audit.jsonl"
            href={apiUrl("/v1/audit/export", team ? { team_id: team } : {})}
          >
            Export whole log
          </DownloadLink>
        </>
      }
    >
      <Card flush>
        <div className="toolbar">
          <TextField
            label="Search"
            type="search"
            placeholder="Text, or a sandbox or task ID"
            value={typed}
            onChange={setTyped}
          />
          <SelectField label="Kind" options={kinds} value={kind} onChange={setKind} />
          <SelectField label="Period" options={PERIODS} value={period} onChange={setPeriod} />
          {teams.length > 1 && (
            <SelectField
              label="Log of"
              options={teams.map(({ id, name }) => ({ value: id, label: name }))}
              value={chosen}
              onChange={setChosen}
            />
          )}
          <Button icon={RefreshCw} aria-label="Refresh" onClick={() => void paged.query.refetch()} />
        </div>
        <PagedTable
          label="Events"
          paged={paged}
          columns={columnsOf(!team, setShown)}
          rowKey={(event) => event.seq}
          empty={
            <Empty icon={ScrollText} title="No events match">
              {paged.next
                ? `Each page searches up to ${formatNumber(SCANNED)} events. Choose Next for older ones.`
                : "Try another kind, period or text."}
            </Empty>
          }
        />
      </Card>
      {shown === "verdict" ? (
        <VerifyDialog team={team} onClose={close} />
      ) : (
        shown && <EventDialog event={shown} onClose={close} />
      )}
    </Page>
  );
}
