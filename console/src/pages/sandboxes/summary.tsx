import { Activity } from "lucide-react";
import { Link } from "react-router";

import { useLoad } from "../../api";
import {
  Card,
  Empty,
  formatBytes,
  formatClock,
  formatDuration,
  formatMib,
  formatMoney,
  Id,
  KeyValues,
  Labels,
  LineChart,
  Loaded,
  Meter,
  plural,
  Stat,
  Time,
} from "../../ui";
import { hasEnded, type Sandbox, sizeOf } from "./model";

const MEASURES = [
  { field: "cost_usd", label: "Cost", format: formatMoney },
  { field: "wall_seconds", label: "Run time", format: formatDuration },
  { field: "cpu_seconds", label: "CPU time", format: formatDuration },
  { field: "egress_bytes", label: "Egress", format: formatBytes },
] as const;

export function Summary({ sandbox }: { sandbox: Sandbox }) {
  return (
    <>
      <div className="stats">
        {MEASURES.map(({ field, label, format }) => {
          const limit = sandbox.budget?.[field];
          const used = (sandbox.budget_used ?? sandbox.usage)[field];
          return (
            <Stat
              key={field}
              label={label}
              value={format(sandbox.usage[field])}
              hint={limit != null && `Budget: ${format(used)} of ${format(limit)}`}
            >
              {limit != null && <Meter label={`${label} budget`} value={used} max={limit} />}
            </Stat>
          );
        })}
      </div>
      <div className="split">
        {sandbox.state === "running" ? (
          <Charts sandbox={sandbox} />
        ) : (
          <Card>
            <Empty icon={Activity} title="No live measurements">
              CPU and memory are charted while a sandbox runs.
            </Empty>
          </Card>
        )}
        <Details sandbox={sandbox} />
      </div>
    </>
  );
}

function Charts({ sandbox: { id, resources } }: { sandbox: Sandbox }) {
  const metrics = useLoad(
    ["sandbox", id, "metrics"],
    (api) => api.GET("/v1/sandboxes/{id}/metrics", { params: { path: { id } } }),
    { every: 3000 },
  );
  const samples = metrics.data?.samples ?? [];
  const shared = {
    x: samples.map(({ time }) => formatClock(time)),
    empty: samples.length === 0 ? "Waiting for the first measurement" : undefined,
  };
  return (
    <div className="stack">
      <Card title="CPU">
        <Loaded query={metrics}>
          {() => (
            <LineChart
              {...shared}
              label="CPUs in use"
              series={[{ name: "CPUs in use", values: samples.map((sample) => sample.cpus) }]}
              limit={{ value: resources.cpus, label: `Limit of ${plural(resources.cpus, "CPU")}` }}
            />
          )}
        </Loaded>
      </Card>
      <Card title="Memory">
        <Loaded query={metrics}>
          {() => (
            <LineChart
              {...shared}
              label="Memory in use"
              scale="binary"
              format={formatBytes}
              series={[
                { name: "In use", values: samples.map((sample) => sample.memory_bytes), color: "var(--chart-2)" },
              ]}
              limit={{ value: resources.memory_mib * 2 ** 20, label: `Limit of ${formatMib(resources.memory_mib)}` }}
            />
          )}
        </Loaded>
      </Card>
    </div>
  );
}

function Details({ sandbox }: { sandbox: Sandbox }) {
  const { resources, manifest, task_id, parent, forked_from, snapshot } = sandbox;
  const ending = sandbox.state === "paused" ? "Kept until" : sandbox.on_expiry === "pause" ? "Pauses" : "Expires";
  return (
    <Card title="Details">
      <KeyValues
        items={[
          ["Template", `${sandbox.template}@${sandbox.template_version}`],
          ["Runtime", sandbox.runtime + (sandbox.sealed ? ", sealed" : "")],
          ["Size", sizeOf(sandbox)],
          ["Disk", formatMib(resources.disk_mib)],
          ["GPU", resources.gpu && `${resources.gpu.count ?? 1} × ${resources.gpu.type}`],
          ["Start", sandbox.warm ? "From a warm pool" : (snapshot ?? forked_from) ? "From saved state" : "Cold"],
          ["Created", <Time at={sandbox.created_at} />],
          [ending, !hasEnded(sandbox) && <Time at={sandbox.expires_at} />],
          ["Stopped", sandbox.stopped_at && <Time at={sandbox.stopped_at} />],
          ["Idle pause", sandbox.idle_pause_seconds != null && `After ${formatDuration(sandbox.idle_pause_seconds)}`],
          [
            "Policy",
            <>
              <Link to="/policy">The team's</Link>
              {sandbox.policy && ", narrowed by its own"}
            </>,
          ],
          ["Task", task_id && <Id id={task_id} to={`/tasks/${task_id}`} />],
          ["Forked from", forked_from && <Id id={forked_from} to={`/sandboxes/${forked_from}`} />],
          ["Parent", parent && parent !== forked_from && <Id id={parent} to={`/sandboxes/${parent}`} />],
          ["Repos", manifest.repos.map((repo) => repo.url).join(", ")],
          ["Volumes", manifest.volumes.map((volume) => `${volume.name} at ${volume.path}`).join(", ")],
          ["Labels", <Labels labels={sandbox.labels} />],
        ]}
      />
    </Card>
  );
}
