import type { components } from "../../api/schema";

export type AuditEvent = components["schemas"]["AuditEvent"];
type Actor = components["schemas"]["Actor"];

export function describeActor(actor: Actor): string {
  if (actor.type === "api_key") return actor.key_id;
  if (actor.type === "sandbox_token") return `token of ${actor.key_id}`;
  return actor.type;
}

/** One line for a table. The event's details show all of its data. */
export function summarize(event: AuditEvent): string {
  switch (event.kind) {
    case "egress.allowed":
    case "egress.denied": {
      const { method, host, port, path, protocol } = event.data;
      const authority = port === 443 || port === 80 ? host : `${host}:${port}`;
      return `${method ?? protocol} ${authority}${path ?? ""}`;
    }
    case "approval.requested":
      return `${event.data.method} ${event.data.host}${event.data.path}`;
    case "exec.started":
      return event.data.command ?? event.data.argv?.join(" ") ?? "";
    case "exec.ended":
      return event.data.exit_code == null ? event.data.status : `exit code ${event.data.exit_code}`;
    case "code.run":
      return event.data.code;
    case "file.read":
    case "file.written":
      return `${event.data.operation} ${event.data.path}`;
    case "file.batch":
      return `${event.data.operation} ${event.data.paths.join(", ")}`;
    case "git.pushed":
      return `${event.data.repo} ${event.data.updates.map((update) => update.name).join(", ")}`;
    case "sandbox.created":
      return `${event.data.name ?? "sandbox"} from ${event.data.template}`;
    case "policy.changed": {
      const { rules, git, presets } = event.data.policy;
      return `rules: ${rules?.length ?? 0}, repos: ${git?.length ?? 0}, presets: ${presets?.join(", ") || "none"}`;
    }
    default:
      return Object.entries(event.data)
        .filter(([, value]) => ["string", "number"].includes(typeof value))
        .map(([name, value]) => `${name.replaceAll("_", " ")}: ${String(value)}`)
        .join(", ");
  }
}
