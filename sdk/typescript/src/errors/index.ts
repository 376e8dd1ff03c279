import type { Problem } from "../models.js";
import { ApiError } from "./base.js";
import * as codes from "./codes.js";

export * from "./base.js";
export * from "./codes.js";

const classes: Record<string, typeof ApiError | undefined> = codes;

/** `file_not_found` gives a `FileNotFoundError`, and a code that has no class an `ApiError`. */
export function apiError(problem: Problem, retryAfterSeconds?: number, requestId?: string): ApiError {
  // A worker says `sandbox_moved` also of a sandbox that it saw stop.
  if (problem.code === "sandbox_moved" && problem.stop_reason) problem = { ...problem, code: "sandbox_not_running" };
  const name = problem.code.replace(/(?:^|_)([a-z])/g, (_, letter: string) => letter.toUpperCase());
  const Class = classes[`${name}Error`] ?? (problem.status === 429 ? codes.TooManyRequestsError : ApiError);
  return new Class(problem, retryAfterSeconds, requestId);
}
