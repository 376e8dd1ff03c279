import { apiError, TimedOutError, UnexpectedReplyError } from "../errors/index.js";
import type { Problem } from "../models.js";
import { type Call, type Reader, toBytes, Upload } from "./call.js";
import { PATIENT } from "./patient.js";
import { inTransit, json } from "./read.js";

/** Longer than the minute for which the server may hold a create. */
const DEFAULT_DEADLINE_MS = 90_000;

export interface Target {
  /** What the call's path is appended to. */
  base: string;
  credential: string;
  traceparent: string | undefined;
}

/** Sends a call to one place. A refusal is an error. */
export async function attempt<T>(target: Target, call: Call, read: Reader<T>): Promise<T> {
  for (;;) {
    try {
      return await exchange(target, call, read);
    } catch (error) {
      if (!(call.held && error instanceof TimedOutError)) throw error;
    }
  }
}

async function exchange<T>(target: Target, call: Call, read: Reader<T>): Promise<T> {
  call.signal?.throwIfAborted();
  const caller = call.uninterrupted ? undefined : call.signal;
  const deadlineMs = call.deadlineMs === undefined ? DEFAULT_DEADLINE_MS : call.deadlineMs;
  // A reply that is read after this function returns must still hear the caller's signal.
  const own = deadlineMs === null && !(call.body instanceof Upload) ? undefined : new AbortController();
  const signal = own?.signal ?? caller;
  const forward = () => own?.abort(caller?.reason);
  const expire = () => own?.abort(new TimedOutError(`${target.base} did not answer in time`));
  const timer = deadlineMs === null ? undefined : setTimeout(expire, deadlineMs);
  caller?.addEventListener("abort", forward);
  try {
    const init = { ...describe(target, call, (error) => own?.abort(error)), signal: signal ?? null };
    const response = await fetch(address(target, call), init).catch((error: unknown) => {
      throw inTransit(error, target.base);
    });
    if (!response.ok) throw await refusal(response, target);
    return await read(response);
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    clearTimeout(timer);
    caller?.removeEventListener("abort", forward);
  }
}

function address(target: Target, call: Call): string {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(call.query ?? {})) {
    for (const value of [values ?? []].flat()) query.append(name, String(value));
  }
  return target.base + call.path + (query.size > 0 ? `?${query.toString()}` : "");
}

function describe(target: Target, call: Call, onUploadError: (error: unknown) => void): RequestInit {
  const headers = new Headers({ ...call.headers, authorization: `Bearer ${target.credential}` });
  if (target.traceparent) headers.set("traceparent", target.traceparent);
  const init = { method: call.method, headers, ...(call.patient && PATIENT) };
  if (call.body instanceof Upload) {
    // With any other `redirect` or `window`, `fetch` keeps a copy of the whole stream.
    return { ...init, body: stream(call.body, onUploadError), duplex: "half", redirect: "error", window: null };
  }
  if (call.json === undefined) return { ...init, body: call.body ?? null, redirect: "manual" };
  headers.set("content-type", "application/json");
  return { ...init, body: JSON.stringify(call.json), redirect: "manual" };
}

function stream(upload: Upload, onError: (error: unknown) => void): ReadableStream<Uint8Array> {
  const chunks = upload.open();
  return new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const next = await chunks.next().catch((error: unknown) => {
          onError(error);
          throw error;
        });
        if (next.done) controller.close();
        else controller.enqueue(toBytes(next.value));
      },
      async cancel() {
        await chunks.return();
      },
    },
    { highWaterMark: 0 },
  );
}

async function refusal(response: Response, target: Target): Promise<Error> {
  const problem = await json<Partial<Problem> | null>(response).catch((error: unknown) => {
    if (error instanceof UnexpectedReplyError) return null;
    throw error;
  });
  if (typeof problem?.code !== "string" || typeof problem.detail !== "string") {
    const message = `${target.base} answered ${response.status} without a problem body; check that it is Pinfold`;
    return new UnexpectedReplyError(message, response.status);
  }
  const retryAfter = Number(response.headers.get("retry-after") ?? NaN);
  const whole = { ...problem, status: response.status, code: problem.code, detail: problem.detail };
  return apiError(whole, retryAfter >= 0 ? retryAfter : undefined, response.headers.get("x-request-id") ?? undefined);
}
