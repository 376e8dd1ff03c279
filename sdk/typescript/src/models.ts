import type { components } from "./generated/openapi.js";

/** Every model of the REST API, by its name in the spec. */
export type Schemas = components["schemas"];

export type Problem = Schemas["Problem"];
export type SandboxInfo = Omit<Schemas["Sandbox"], "token" | "token_expires_at">;
export type Exec = Schemas["Exec"];
export type CodeRun = Schemas["CodeRun"];
export type CodeContext = Schemas["CodeContext"];
export type FileEntry = Schemas["FileEntry"];
export type SearchMatch = Schemas["SearchMatch"];
export type SnapshotInfo = Schemas["Snapshot"];
export type TaskInfo = Schemas["Task"];
export type TaskSummary = Schemas["TaskSummary"];
export type Artifact = Schemas["Artifact"];

/** An address, and the headers that a connection to it needs. They hold a credential. */
export interface Endpoint {
  readonly url: string;
  readonly headers: Record<string, string>;
}

export interface CallOptions {
  signal?: AbortSignal | undefined;
}

export interface CreateOptions extends CallOptions {
  /** Calls with the same key create one thing. The default is a random key, which covers the SDK's own retries. */
  idempotencyKey?: string | undefined;
}

export interface FileOptions extends CallOptions {
  /** Whose home `~` is, and who owns what is created. The default is the sandbox's user. */
  user?: string | undefined;
}
