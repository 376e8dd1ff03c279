import { Artifacts } from "./artifacts.js";
import { serverOf, type WithClient } from "./client.js";
import { type Call, creation, labelFilter, segment, type Sender } from "./http/call.js";
import { followBytes } from "./http/follow.js";
import { everyPage, json } from "./http/read.js";
import { POLL_MS, sleep } from "./http/retry.js";
import type { CallOptions, CreateOptions, Schemas, TaskInfo, TaskSummary } from "./models.js";

const LONGEST_POLL_MS = 2000;

export type TaskOptions = Schemas["CreateTask"] & CreateOptions & WithClient;

export interface TaskFilter extends WithClient {
  state?: Schemas["TaskState"] | Schemas["TaskState"][];
  name?: string;
  labels?: Record<string, string>;
  trigger_id?: string;
}

export interface LogOptions extends CallOptions {
  /** Go on until the task has ended, which is the default. */
  follow?: boolean;
  /** In bytes, like a step's `log_offset`. */
  offset?: number;
}

/** Steps that Pinfold runs to their end, whatever becomes of this process. */
export class Task<Info extends TaskSummary = TaskInfo> {
  readonly id: string;
  readonly artifacts: Artifacts;
  readonly #server: Sender;
  readonly #path: string;
  #info: Info | TaskInfo;

  private constructor(server: Sender, info: Info) {
    this.id = info.id;
    this.#server = server;
    this.#info = info;
    this.#path = `/v1/tasks/${segment(info.id)}`;
    this.artifacts = new Artifacts(server, this.#path);
  }

  /** Resolves once the task is queued. */
  static async create({ client, signal, idempotencyKey, ...request }: TaskOptions): Promise<Task> {
    const server = serverOf(client);
    const call = { ...creation("/v1/tasks", request, idempotencyKey), signal };
    return new Task(server, await server.send(call, json<TaskInfo>));
  }

  static async get(id: string, { client, signal }: WithClient = {}): Promise<Task> {
    const server = serverOf(client);
    const call: Call = { method: "GET", path: `/v1/tasks/${segment(id)}`, signal };
    return new Task(server, await server.send(call, json<TaskInfo>));
  }

  /** Newest first. Their `info` has no steps until `refresh`. */
  static async list({ client, signal, state, labels, ...filter }: TaskFilter = {}): Promise<Task<TaskSummary>[]> {
    const server = serverOf(client);
    const query = { ...filter, state: state && [state].flat().join(","), label: labelFilter(labels) };
    const summaries = await everyPage<TaskSummary>(server, { method: "GET", path: "/v1/tasks", query, signal });
    return summaries.map((summary) => new Task(server, summary));
  }

  /** The task as this object last saw it. */
  get info(): Info | TaskInfo {
    return this.#info;
  }

  async refresh({ signal }: CallOptions = {}): Promise<TaskInfo> {
    return (this.#info = await this.#server.send({ method: "GET", path: this.#path, signal }, json<TaskInfo>));
  }

  /** Waits for its end. One that fails is no error: look at `state`. Aborting leaves it running. */
  async wait({ signal }: CallOptions = {}): Promise<TaskInfo> {
    for (let delay = POLL_MS; ; delay = Math.min(LONGEST_POLL_MS, delay * 1.2)) {
      const info = await this.refresh({ signal });
      if (info.state !== "queued" && info.state !== "running") return info;
      await sleep(delay, signal);
    }
  }

  /** Resolves once the task has ended. */
  async cancel({ signal }: CallOptions = {}): Promise<TaskInfo> {
    await this.#server.send({ method: "POST", path: `${this.#path}/cancel`, repeatable: true, signal }, json);
    return this.wait({ signal });
  }

  /** The log's text. A dropped connection repeats nothing and skips nothing. */
  async *logs({ follow = true, offset = 0, signal }: LogOptions = {}): AsyncGenerator<string, void> {
    const call: Call = { method: "GET", path: `${this.#path}/logs`, query: { follow }, signal };
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    for await (const chunk of followBytes(this.#server, call, offset)) {
      const text = decoder.decode(chunk, { stream: true });
      if (text) yield text;
    }
  }
}
