import type { Exec, Problem } from "../models.js";

export class PinfoldError extends Error {
  constructor(message: string) {
    super(message);
    this.name = new.target.name;
  }
}

/** No usable address or key was found. */
export class ConfigurationError extends PinfoldError {}

/** The connection failed. The call may have taken effect. */
export class TransportError extends PinfoldError {}

/** No connection could be made, so nothing was sent. */
export class UnreachableError extends TransportError {}

/** No answer came in time. What was asked for may still go on. */
export class TimedOutError extends PinfoldError {}

/** A command that was run with `check` did not exit with 0. */
export class CommandFailedError extends PinfoldError {
  readonly #result: Exec;

  constructor(result: Exec) {
    const { id, status, exit_code: code, signal } = result;
    super(`command ${id} failed: status ${status}, exit code ${code ?? "none"}, signal ${signal ?? "none"}`);
    this.#result = result;
  }

  get result(): Exec {
    return this.#result;
  }
}

/** The reply is not one that Pinfold gives. */
export class UnexpectedReplyError extends PinfoldError {
  readonly status: number | undefined;

  constructor(message: string, status?: number) {
    super(message);
    this.status = status;
  }
}

/** A refusal. The subclasses are named after `code`. */
export class ApiError extends PinfoldError {
  readonly status: number;
  readonly code: string;
  readonly problem: Problem;
  readonly retryAfterSeconds: number | undefined;
  /** Finds the request in the server's log. */
  readonly requestId: string | undefined;

  constructor(problem: Problem, retryAfterSeconds?: number, requestId?: string) {
    super(problem.detail);
    this.status = problem.status;
    this.code = problem.code;
    this.problem = problem;
    this.retryAfterSeconds = retryAfterSeconds;
    this.requestId = requestId;
  }
}

export interface FileFailure {
  path: string;
  /** As in a problem. Also `unsafe_path` and `local_error`. */
  code: string;
  detail: string;
}

/** Some files of a transfer failed. The others were transferred. */
export class TransferFailedError extends PinfoldError {
  readonly failures: FileFailure[];
  readonly #contents: Map<string, Buffer>;

  constructor(failures: FileFailure[], contents = new Map<string, Buffer>()) {
    const first = failures.slice(0, 3).map(({ path, detail }) => `${JSON.stringify(path)}: ${detail}`);
    super(`${failures.length} of the files failed, such as ${first.join("; ")}`);
    this.failures = failures;
    this.#contents = contents;
  }

  /** From `readMany`: the files that were read. */
  get contents(): Map<string, Buffer> {
    return this.#contents;
  }
}
