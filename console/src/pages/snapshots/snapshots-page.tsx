import { Camera, Trash2 } from "lucide-react";
import { Link } from "react-router";

import { type Schemas, usePaged } from "../../api";
import {
  Card,
  type Column,
  ConfirmButton,
  CopyButton,
  Empty,
  formatBytes,
  humanize,
  Id,
  Labels,
  Page,
  PagedTable,
  shortId,
  StateBadge,
  Time,
} from "../../ui";
import { useSearchField } from "../../ui/filters";
import { StartSandbox } from "../templates/start-sandbox";

type Snapshot = Schemas["Snapshot"];

const nameOf = ({ id, name }: Snapshot) => name ?? shortId(id);

const COLUMNS: Column<Snapshot>[] = [
  {
    header: "Snapshot",
    cell: (snapshot) => (
      <>
        <div className="row">
          <strong className="break">{nameOf(snapshot)}</strong>
          {Object.keys(snapshot.labels).length > 0 && <Labels labels={snapshot.labels} />}
        </div>
        {snapshot.failure_detail && <div className="small muted break">{snapshot.failure_detail}</div>}
      </>
    ),
  },
  { header: "State", optional: true, cell: ({ state }) => <StateBadge state={state} /> },
  { header: "Kind", optional: true, cell: ({ kind }) => humanize(kind) },
  {
    header: "Taken of",
    optional: true,
    cell: ({ sandbox_id }) => <Id id={sandbox_id} to={`/sandboxes/${sandbox_id}`} />,
  },
  {
    header: "Stored",
    optional: true,
    align: "right",
    cell: ({ stored_bytes }) => (stored_bytes == null ? "—" : formatBytes(stored_bytes)),
  },
  { header: "Taken", optional: true, align: "right", cell: ({ created_at }) => <Time at={created_at} /> },
  { header: "Expires", optional: true, align: "right", cell: ({ expires_at }) => <Time at={expires_at} /> },
  {
    header: "Actions",
    actions: true,
    cell: (snapshot) => (
      <>
        <StartSandbox small disabled={snapshot.state !== "ready"} body={{ snapshot: snapshot.id }} />
        <CopyButton text={snapshot.id} label={`Copy the id of ${nameOf(snapshot)}`} />
        <ConfirmButton
          small
          variant="ghost"
          icon={Trash2}
          needs="member"
          aria-label={`Delete ${nameOf(snapshot)}`}
          question={`Delete ${nameOf(snapshot)}?`}
          detail="Sandboxes that started from it carry on."
          confirm="Delete"
          success="Snapshot deleted"
          run={(api) => api.DELETE("/v1/snapshots/{id}", { params: { path: { id: snapshot.id } } })}
        />
      </>
    ),
  },
];

export function SnapshotsPage() {
  const [name, nameField] = useSearchField("Name", "Exact name");
  const [pair, labelField] = useSearchField("Label", "Label, as key=value");
  const label = pair?.includes("=") ? [pair] : undefined;
  const snapshots = usePaged(
    ["snapshots", name, label],
    (api, page) => api.GET("/v1/snapshots", { params: { query: { ...page, name, label } } }),
    { every: 5000 },
  );
  const empty =
    (name ?? label) ? (
      <Empty icon={Camera} title="No snapshot matches">
        Try other filters.
      </Empty>
    ) : (
      <Empty icon={Camera} title="No snapshots yet">
        Take one on the page of a <Link to="/sandboxes">sandbox</Link>.
      </Empty>
    );
  return (
    <Page
      title="Snapshots"
      description="Saved sandboxes, with their files and, for the memory kind, their running processes."
    >
      <Card flush>
        <div className="toolbar">
          {nameField}
          {labelField}
        </div>
        <PagedTable label="Snapshots" paged={snapshots} columns={COLUMNS} rowKey={({ id }) => id} empty={empty} />
      </Card>
    </Page>
  );
}
