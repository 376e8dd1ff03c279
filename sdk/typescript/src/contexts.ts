import { type Call, segment, type Sender } from "./http/call.js";
import { everyPage, json, nothing } from "./http/read.js";
import type { CallOptions, CodeContext, Schemas } from "./models.js";

const PATH = "/code/contexts";

/** The kernels of a sandbox's code interpreter, each with variables of its own. `default` is always there. */
export class Contexts {
  readonly #route: Sender;

  /** @internal */
  constructor(route: Sender) {
    this.#route = route;
  }

  /** Starts a kernel for `python`, or for `bash`. Give its `id` to `runCode`. */
  create({ signal, ...request }: Schemas["CreateCodeContext"] & CallOptions = {}): Promise<CodeContext> {
    return this.#route.send({ method: "POST", path: PATH, json: request, deadlineMs: null, signal }, json<CodeContext>);
  }

  list({ signal }: CallOptions = {}): Promise<CodeContext[]> {
    return everyPage(this.#route, { method: "GET", path: PATH, signal });
  }

  /** Stops the cell that is running, and keeps the variables. */
  interrupt(id = "default", options: CallOptions = {}): Promise<void> {
    return this.#order("POST", id, "/interrupt", options);
  }

  /** Starts a new kernel, which has none of the variables. */
  restart(id = "default", options: CallOptions = {}): Promise<void> {
    return this.#order("POST", id, "/restart", options);
  }

  delete(id: string, options: CallOptions = {}): Promise<void> {
    return this.#order("DELETE", id, "", options);
  }

  /** A repeat could hit a later cell. */
  async #order(method: Call["method"], id: string, action: string, { signal }: CallOptions): Promise<void> {
    const path = `${PATH}/${segment(id)}${action}`;
    await this.#route.send({ method, path, repeatable: false, deadlineMs: null, signal }, nothing);
  }
}
