import { ApiError } from "../errors/index.js";
import type { Endpoint } from "../models.js";
import { base } from "./address.js";
import { attempt } from "./attempt.js";
import type { Call, Reader, Sender } from "./call.js";
import { Backoff, isBusy, isTransient, mayFollow } from "./retry.js";

/** A server that was never reached is more likely absent than restarting, so the user hears of it soon. */
const FIRST_CONTACT_PATIENCE_MS = 1000;
const TRACEPARENT = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}$/;

const reached = new Set<string>();

/** Control calls: everything that the server answers itself. */
export class Server implements Sender {
  readonly #apiKey: string;

  constructor(
    readonly url: URL,
    apiKey: string,
    readonly patienceMs: number,
    private readonly trace: string | (() => string | undefined) | undefined,
  ) {
    this.#apiKey = apiKey;
  }

  traceparent(): string | undefined {
    const value = (typeof this.trace === "function" ? this.trace() : this.trace) ?? process.env.TRACEPARENT;
    return value !== undefined && TRACEPARENT.test(value) ? value : undefined;
  }

  /** `headers` is not enumerable, so that logging the result does not show the key. */
  webSocket(path: string): Endpoint {
    const url = base(this.url).replace(/^http/, "ws") + path;
    const headers = { authorization: `Bearer ${this.#apiKey}` };
    return Object.defineProperty({ url, headers }, "headers", { enumerable: false });
  }

  async send<T>(call: Call, read: Reader<T>): Promise<T> {
    const outage = new Backoff(this.patienceMs, call.signal);
    const firstContact = new Backoff(Math.min(this.patienceMs, FIRST_CONTACT_PATIENCE_MS), call.signal);
    for (;;) {
      try {
        return await this.attempt("", call, read);
      } catch (error) {
        const backoff = reached.has(this.url.href) ? outage : firstContact;
        const mayHelp = isTransient(error) || isBusy(error);
        if (!(mayHelp && mayFollow(call, error) && (await backoff.wait(error)))) throw error;
      }
    }
  }

  async attempt<T>(prefix: string, call: Call, read: Reader<T>): Promise<T> {
    const target = { base: base(this.url) + prefix, credential: this.#apiKey, traceparent: this.traceparent() };
    try {
      return await attempt(target, call, (response) => {
        reached.add(this.url.href);
        return read(response);
      });
    } catch (error) {
      if (error instanceof ApiError) reached.add(this.url.href);
      throw error;
    }
  }
}
