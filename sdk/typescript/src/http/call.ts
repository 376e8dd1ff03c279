import { randomUUID } from "node:crypto";

type Scalar = string | number | boolean;

/** One call, described apart from where and how often it is sent. */
export interface Call {
  method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE";
  path: string;
  query?: Record<string, Scalar | string[] | null | undefined>;
  headers?: Record<string, string>;
  json?: unknown;
  body?: Uint8Array | Upload;
  /** Arriving twice does no harm. That is the default for all but a POST. */
  repeatable?: boolean;
  /** `null` is for calls that last as long as a command or a transfer. */
  deadlineMs?: number | null;
  /** The reply comes when a command ends, so the call is made again whenever `fetch` tires of waiting. */
  held?: boolean;
  /** The reply may take longer than `fetch` would wait, and the call cannot be made again. */
  patient?: boolean;
  signal?: AbortSignal | undefined;
  /** The signal only prevents further attempts, so that the caller learns what the one in flight created. */
  uninterrupted?: boolean;
}

export type Reader<T> = (response: Response) => Promise<T>;

/** The server, or the way to one sandbox. It sends a call again if that is safe and may help. */
export interface Sender {
  send<T>(call: Call, read: Reader<T>): Promise<T>;
  /** How long an outage is sat out. */
  readonly patienceMs: number;
}

/** A body that may be too large to hold. */
export class Upload {
  #begun = false;

  /** A function gives the bytes afresh for each attempt. */
  constructor(
    private readonly source: AsyncIterable<string | Uint8Array> | (() => AsyncIterable<string | Uint8Array>),
  ) {}

  get isWhole(): boolean {
    return typeof this.source === "function" || !this.#begun;
  }

  /** The source is touched only once a connection asks for bytes, so a failure to connect does not use it up. */
  async *open(): AsyncGenerator<string | Uint8Array, void> {
    this.#begun = true;
    yield* typeof this.source === "function" ? this.source() : this.source;
  }
}

/** A POST whose idempotency key makes it safe to send again. */
export function creation(path: string, json: unknown, key: string = randomUUID()): Call {
  return { method: "POST", path, json, headers: { "idempotency-key": key }, repeatable: true };
}

export function toBytes(content: string | Uint8Array): Uint8Array {
  return typeof content === "string" ? Buffer.from(content) : content;
}

export function isRepeatable(call: Call): boolean {
  return call.repeatable ?? call.method !== "POST";
}

/** Escapes a value so that it cannot lead to another route. */
export function segment(value: string): string {
  if (["", ".", ".."].includes(value)) throw new TypeError(`"${value}" is neither an id nor a path`);
  return encodeURIComponent(value);
}

export function labelFilter(labels: Record<string, string> = {}): string[] {
  return Object.entries(labels).map(([key, value]) => `${key}=${value}`);
}
