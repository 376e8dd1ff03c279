import { serverOf, type WithClient } from "./client.js";
import { SnapshotFailedError } from "./errors/index.js";
import { type Call, creation, labelFilter, segment, type Sender } from "./http/call.js";
import { everyPage, json, nothing } from "./http/read.js";
import { POLL_MS, sleep } from "./http/retry.js";
import type { CallOptions, CreateOptions, Schemas, SnapshotInfo } from "./models.js";

export interface SnapshotFilter extends WithClient {
  sandbox_id?: string;
  name?: string;
  labels?: Record<string, string>;
}

/** A sandbox's saved state, which outlives it. `Sandbox.snapshot` takes one. */
export class Snapshot {
  readonly id: string;
  readonly #server: Sender;
  #info: SnapshotInfo;

  private constructor(server: Sender, info: SnapshotInfo) {
    this.id = info.id;
    this.#server = server;
    this.#info = info;
  }

  /** @internal */
  static async take(
    server: Sender,
    sandboxPath: string,
    { signal, idempotencyKey, ...request }: Schemas["CreateSnapshot"] & CreateOptions,
  ): Promise<Snapshot> {
    const call = { ...creation(`${sandboxPath}/snapshots`, request, idempotencyKey), signal };
    const snapshot = new Snapshot(server, await server.send(call, json<SnapshotInfo>));
    while (snapshot.info.state === "capturing") {
      await sleep(POLL_MS, signal);
      await snapshot.refresh({ signal });
    }
    const { failure_detail, sandbox_id } = snapshot.info;
    if (!failure_detail) return snapshot;
    const detail = `sandbox ${sandbox_id} was not saved: ${failure_detail}`;
    throw new SnapshotFailedError({ status: 502, code: "snapshot_failed", detail });
  }

  static async get(id: string, { client, signal }: WithClient = {}): Promise<Snapshot> {
    const server = serverOf(client);
    return new Snapshot(server, await server.send(about("GET", id, signal), json<SnapshotInfo>));
  }

  /** Newest first. */
  static async list({ client, signal, labels, ...filter }: SnapshotFilter = {}): Promise<Snapshot[]> {
    const [server, query] = [serverOf(client), { ...filter, label: labelFilter(labels) }];
    const infos = await everyPage<SnapshotInfo>(server, { method: "GET", path: "/v1/snapshots", query, signal });
    return infos.map((info) => new Snapshot(server, info));
  }

  /** The snapshot as this object last saw it. */
  get info(): SnapshotInfo {
    return this.#info;
  }

  async refresh({ signal }: CallOptions = {}): Promise<SnapshotInfo> {
    return (this.#info = await this.#server.send(about("GET", this.id, signal), json<SnapshotInfo>));
  }

  delete({ signal }: CallOptions = {}): Promise<void> {
    return this.#server.send(about("DELETE", this.id, signal), nothing);
  }
}

function about(method: Call["method"], id: string, signal: AbortSignal | undefined): Call {
  return { method, path: `/v1/snapshots/${segment(id)}`, signal };
}
