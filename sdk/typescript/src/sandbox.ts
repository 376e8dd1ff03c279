import { SandboxArtifacts } from "./artifacts.js";
import { abandonable } from "./async.js";
import { serverOf, type WithClient } from "./client.js";
import { Command } from "./command.js";
import { Contexts } from "./contexts.js";
import { StartFailedError } from "./errors/index.js";
import { Files } from "./files/files.js";
import { type Call, creation, labelFilter, segment } from "./http/call.js";
import { everyPage, json, nothing } from "./http/read.js";
import { hasCode, POLL_MS, sleep } from "./http/retry.js";
import { Route } from "./http/route.js";
import type { Server } from "./http/server.js";
import type { CallOptions, CodeRun, CreateOptions, Endpoint, Exec, SandboxInfo, Schemas } from "./models.js";
import {
  type CommandLine,
  type GroupMember,
  type GroupOptions,
  Runner,
  type RunOptions,
  type StartOptions,
} from "./runner.js";
import { Snapshot } from "./snapshot.js";

type Reply = Schemas["Sandbox"];
type State = Schemas["SandboxState"];

export type SandboxOptions = Omit<Schemas["CreateSandbox"], "client_public_key"> & CreateOptions & WithClient;

export type RunCodeOptions = Omit<Schemas["RunCode"], "code"> & CallOptions;

export interface SandboxFilter extends WithClient {
  /** The default is those that have not begun to stop. `null` gives all. */
  state?: State | State[] | null;
  name?: string;
  labels?: Record<string, string>;
  task_id?: string;
  forked_from?: string;
}

const CDP_PORT = 9222;
const UNSTOPPED: State[] = ["starting", "running", "pausing", "paused", "resuming"];

export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly files: Files;
  readonly artifacts: SandboxArtifacts;
  readonly contexts: Contexts;
  readonly #server: Server;
  readonly #route: Route;
  readonly #runner: Runner;
  #info: SandboxInfo;

  private constructor(server: Server, reply: Reply) {
    this.id = reply.id;
    this.#server = server;
    this.#info = withoutToken(reply);
    this.#route = new Route(server, reply);
    this.#runner = new Runner(this.#route);
    this.files = new Files(this.#route);
    this.contexts = new Contexts(this.#route);
    this.artifacts = new SandboxArtifacts(server, this.#route.prefix);
  }

  /** Resolves once the sandbox can run a command. Aborting releases it. */
  static async create({ client, signal, idempotencyKey, ...request }: SandboxOptions = {}): Promise<Sandbox> {
    const server = serverOf(client);
    const call = { ...creation("/v1/sandboxes", request, idempotencyKey), signal, uninterrupted: true };
    const created = server.send(call, json<Reply>).then((reply) => new Sandbox(server, reply));
    const box = await abandonable(created, signal, (late) => late.release());
    await Sandbox.#startAll([box], signal);
    return box;
  }

  /** The sandbox with this id, else the one that has this name, else the last that had it. */
  static async connect(idOrName: string, { client, signal }: WithClient = {}): Promise<Sandbox> {
    const server = serverOf(client);
    const get = (id: string) =>
      server.send({ method: "GET", path: `/v1/sandboxes/${segment(id)}`, signal }, json<Reply>);
    try {
      return new Sandbox(server, await get(idOrName));
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
      for (const state of [UNSTOPPED.join(","), undefined]) {
        const call: Call = { method: "GET", path: "/v1/sandboxes", query: { name: idOrName, state, limit: 1 }, signal };
        const [named] = (await server.send(call, json<{ items: Reply[] }>)).items;
        // Lists carry no tokens.
        if (named) return new Sandbox(server, await get(named.id));
      }
      throw error;
    }
  }

  /** Newest first. */
  static async list({ client, signal, state = UNSTOPPED, labels, ...filter }: SandboxFilter = {}): Promise<Sandbox[]> {
    const server = serverOf(client);
    const query = { ...filter, state: state && [state].flat().join(","), label: labelFilter(labels) };
    const replies = await everyPage<Reply>(server, { method: "GET", path: "/v1/sandboxes", query, signal });
    return replies.map((reply) => new Sandbox(server, reply));
  }

  /** The sandbox as this object last saw it. */
  get info(): SandboxInfo {
    return this.#info;
  }

  /** Whether commands and files go straight to the worker at present. */
  get isDirect(): boolean {
    return this.#route.isDirect;
  }

  refresh({ signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#change({ method: "GET", path: "", signal });
  }

  /** Any update also starts the TTL again. */
  update({ signal, ...changes }: Schemas["UpdateSandbox"] & CallOptions = {}): Promise<SandboxInfo> {
    return this.#change({ method: "PATCH", path: "", json: changes, signal });
  }

  /** Ends the sandbox. It may be repeated. */
  async release({ signal }: CallOptions = {}): Promise<void> {
    await this.#server.send({ method: "DELETE", path: this.#route.prefix, signal }, nothing);
    this.#route.detour();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  /** Runs a command to its end. Without `check`, one that fails is no error. Aborting cancels it. */
  run(command: CommandLine, options: RunOptions = {}): Promise<Exec> {
    return this.#runner.run(command, options);
  }

  /** Starts a command in the background. */
  start(command: CommandLine, options: StartOptions = {}): Promise<Command> {
    return this.#runner.start(command, options);
  }

  /** Runs commands in parallel as one task group. What they export reaches later groups, in this order. */
  runGroup(commands: readonly GroupMember[], options: GroupOptions = {}): Promise<Exec[]> {
    return this.#runner.runGroup(commands, options);
  }

  /** A command that was started earlier, by any client. */
  command(id: string): Command {
    return new Command(this.#route, id);
  }

  /** Newest first. */
  commands(filter: CallOptions & { status?: Exec["status"]; labels?: Record<string, string> } = {}): Promise<Exec[]> {
    const query = { status: filter.status, label: labelFilter(filter.labels) };
    return everyPage(this.#route, { method: "GET", path: "/execs", query, signal: filter.signal });
  }

  /** Runs a cell in a `code-interpreter` sandbox. What it raises is the result's `error`. Aborting interrupts it. */
  runCode(code: string, { signal, ...request }: RunCodeOptions = {}): Promise<CodeRun> {
    const call: Call = { method: "POST", path: "/code", json: { ...request, code }, signal };
    return this.#route.send({ ...call, deadlineMs: null, patient: true }, json<CodeRun>);
  }

  /** Where Playwright's `connectOverCDP` finds the Chromium of a `browser` sandbox. */
  cdp(): Endpoint {
    return this.#server.webSocket(`${this.#route.prefix}/ports/${CDP_PORT}/`);
  }

  /** An expiring link to a server inside the sandbox. */
  preview(
    port: number,
    { signal, ...request }: Omit<Schemas["CreatePreview"], "port"> & CallOptions = {},
  ): Promise<Schemas["Preview"]> {
    const path = `${this.#route.prefix}/previews`;
    return this.#server.send(
      { method: "POST", path, json: { ...request, port }, repeatable: true, signal },
      json<Schemas["Preview"]>,
    );
  }

  pause({ signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#move("/pause", "pausing", signal);
  }

  resume({ signal }: CallOptions = {}): Promise<SandboxInfo> {
    return this.#move("/resume", "resuming", signal);
  }

  /** Resolves once the snapshot is ready for `Sandbox.create({ snapshot: id })`. */
  snapshot(options: Schemas["CreateSnapshot"] & CreateOptions = {}): Promise<Snapshot> {
    return Snapshot.take(this.#server, this.#route.prefix, options);
  }

  /** Copies of this sandbox, with its memory, processes and files. Aborting releases them. */
  async fork({ signal, idempotencyKey, ...request }: Schemas["ForkSandbox"] & CreateOptions = {}): Promise<Sandbox[]> {
    const call = { ...creation(`${this.#route.prefix}/fork`, request, idempotencyKey), signal, uninterrupted: true };
    const replied = this.#server.send(call, json<Schemas["Forks"]>);
    const created = replied.then(({ items }) => items.map((reply) => new Sandbox(this.#server, reply)));
    const forks = await abandonable(created, signal, releaseAll);
    await Sandbox.#startAll(forks, signal);
    return forks;
  }

  /** The caller gets no handle if this fails, so nothing is left running. */
  static async #startAll(boxes: Sandbox[], signal: AbortSignal | undefined): Promise<void> {
    try {
      for (const box of boxes) await box.#waitUntilStarted(signal);
    } catch (error) {
      await releaseAll(boxes);
      throw error;
    }
  }

  async #waitUntilStarted(signal: AbortSignal | undefined): Promise<void> {
    while (this.#info.state === "starting") {
      await sleep(POLL_MS, signal);
      await this.refresh({ signal });
    }
    if (UNSTOPPED.includes(this.#info.state)) return;
    const { stop_detail, stop_reason = null } = this.#info;
    const detail = `sandbox ${this.id} stopped before it could run a command: ${stop_detail ?? stop_reason ?? "no reason"}`;
    throw new StartFailedError({ status: 502, code: "start_failed", detail, stop_reason });
  }

  /** A repeat joins the work that is under way. */
  async #move(path: string, underWay: State, signal: AbortSignal | undefined): Promise<SandboxInfo> {
    for (;;) {
      const info = await this.#change({ method: "POST", path, repeatable: true, signal });
      if (info.state !== underWay) return info;
    }
  }

  async #change(call: Call): Promise<SandboxInfo> {
    const reply = await this.#server.send({ ...call, path: this.#route.prefix + call.path }, json<Reply>);
    this.#route.follow(reply);
    return (this.#info = withoutToken(reply));
  }
}

function releaseAll(boxes: Sandbox[]): Promise<unknown> {
  return Promise.allSettled(boxes.map((box) => box.release()));
}

function withoutToken(reply: Reply): SandboxInfo {
  const info = { ...reply };
  delete info.token;
  delete info.token_expires_at;
  return info;
}
