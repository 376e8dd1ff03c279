import { Camera } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useNavigate } from "react-router";

import { type Api, ApiError, unwrap, useAction, useCompute, usePaged } from "../../api";
import { Button, Card, Empty, formatBytes, Loaded, PagedTable, Pager, shortId, StateBadge, Time } from "../../ui";
import { nameOf, type Sandbox } from "./model";

const GENERATIONS = 12;

async function sourceOf(api: Api, { forked_from, snapshot }: Sandbox): Promise<Sandbox | undefined> {
  try {
    const id =
      forked_from ??
      (snapshot && (await unwrap(api.GET("/v1/snapshots/{id}", { params: { path: { id: snapshot } } }))).sandbox_id);
    return id ? await unwrap(api.GET("/v1/sandboxes/{id}", { params: { path: { id } } })) : undefined;
  } catch (error) {
    // Old records are removed, and the line ends there.
    if (error instanceof ApiError && error.status === 404) return undefined;
    throw error;
  }
}

/** The nearest first. */
async function ancestorsOf(api: Api, sandbox: Sandbox): Promise<Sandbox[]> {
  const ancestors: Sandbox[] = [];
  while (ancestors.length < GENERATIONS) {
    const source = await sourceOf(api, ancestors.at(-1) ?? sandbox);
    if (!source) break;
    ancestors.push(source);
  }
  return ancestors;
}

export function Lineage({ sandbox }: { sandbox: Sandbox }) {
  const { id } = sandbox;
  const ancestors = useCompute(["sandbox", id, "ancestors"], (api) => ancestorsOf(api, sandbox));
  const forks = usePaged(
    ["sandbox", id, "forks"],
    (api, page) => api.GET("/v1/sandboxes", { params: { query: { ...page, forked_from: id } } }),
    { every: 5000 },
  );
  const own = (
    <Relative key={id} sandbox={sandbox} current>
      {forks.items.map((fork) => (
        <Relative key={fork.id} sandbox={fork} />
      ))}
    </Relative>
  );
  return (
    <>
      <Card title="Lineage" description="What this sandbox came from, and its forks." flush>
        <Loaded query={ancestors}>
          {(line) => (
            <Loaded query={forks.query}>
              {() => (
                <ul className="lineage">
                  {line.reduce(
                    (below, each) => (
                      <Relative key={each.id} sandbox={each}>
                        {[below]}
                      </Relative>
                    ),
                    own,
                  )}
                </ul>
              )}
            </Loaded>
          )}
        </Loaded>
        <Pager paged={forks} />
      </Card>
      <Snapshots id={id} />
    </>
  );
}

function Relative({
  sandbox,
  current,
  children = [],
}: {
  sandbox: Sandbox;
  current?: boolean;
  children?: ReactNode[];
}) {
  const origin = sandbox.forked_from ? "forked" : sandbox.snapshot ? "started from a snapshot" : "created";
  return (
    <li>
      <div className="row">
        {current ? (
          <strong className="break">{nameOf(sandbox)}</strong>
        ) : (
          <Link className="break" to={`/sandboxes/${sandbox.id}?tab=lineage`}>
            {nameOf(sandbox)}
          </Link>
        )}
        <StateBadge state={sandbox.state} />
        <span className="muted small">
          {current && "this one, "}
          {origin} <Time at={sandbox.created_at} />
        </span>
      </div>
      {children.length > 0 && <ul>{children}</ul>}
    </li>
  );
}

function Snapshots({ id }: { id: string }) {
  const navigate = useNavigate();
  const snapshots = usePaged(
    ["sandbox", id, "snapshots"],
    (api, page) => api.GET("/v1/snapshots", { params: { query: { ...page, sandbox_id: id } } }),
    { every: 5000 },
  );
  const start = useAction((api, snapshot: string) => unwrap(api.POST("/v1/sandboxes", { body: { snapshot } })), {
    onSuccess: (made) => void navigate(`/sandboxes/${made.id}`),
  });
  return (
    <Card title="Snapshots" flush>
      <PagedTable
        label="Snapshots"
        paged={snapshots}
        rowKey={(snapshot) => snapshot.id}
        empty={
          <Empty icon={Camera} title="No snapshots">
            A snapshot saves a sandbox so that others can start from it.
          </Empty>
        }
        columns={[
          {
            header: "Snapshot",
            cell: (snapshot) => <span className="break">{snapshot.name ?? shortId(snapshot.id)}</span>,
          },
          {
            header: "State",
            cell: ({ state, failure_detail }) => (
              <>
                <StateBadge state={state} /> {failure_detail}
              </>
            ),
          },
          { header: "Holds", optional: true, cell: ({ kind }) => (kind === "disk" ? "Files" : "Memory and files") },
          {
            header: "Size",
            align: "right",
            optional: true,
            cell: ({ stored_bytes }) => (stored_bytes == null ? "—" : formatBytes(stored_bytes)),
          },
          { header: "Taken", optional: true, cell: (snapshot) => <Time at={snapshot.created_at} /> },
          { header: "Expires", optional: true, cell: (snapshot) => <Time at={snapshot.expires_at} /> },
          {
            header: "Actions",
            actions: true,
            cell: (snapshot) => (
              <Button
                small
                needs="member"
                disabled={snapshot.state !== "ready"}
                busy={start.isPending && start.variables === snapshot.id}
                onClick={() => start.mutate(snapshot.id)}
              >
                Start from it
              </Button>
            ),
          },
        ]}
      />
    </Card>
  );
}
