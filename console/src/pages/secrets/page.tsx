import { LockKeyhole, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";

import { useLoad, usePaged } from "../../api";
import { useTeam } from "../../session";
import { Badge, Button, Card, type Column, ConfirmButton, Empty, Page, PagedTable, plural, Time } from "../../ui";
import { SecretDialog } from "./dialog";
import { KINDS, type Secret } from "./kinds";

export function SecretsPage() {
  const { id } = useTeam();
  const [open, setOpen] = useState<{ old?: Secret }>();
  const paged = usePaged(["secrets"], (api, query) => api.GET("/v1/secrets", { params: { query } }));
  const { data: policy } = useLoad(["secret-uses"], (api) =>
    api.GET("/v1/teams/{id}/policy", { params: { path: { id } } }),
  );
  function uses({ name }: Secret) {
    if (!policy) return null;
    const count = [...(policy.rules ?? []), ...(policy.git ?? [])].filter(({ secret }) => secret === name).length;
    return count ? (
      <Link className="nowrap" to="/policy">
        {plural(count, "rule")}
      </Link>
    ) : (
      <span className="muted nowrap">No rule</span>
    );
  }
  const columns: Column<Secret>[] = [
    {
      header: "Name",
      cell: ({ name, kind, env, unusable }) => (
        <div className="break">
          <strong>{name}</strong> {unusable && <Badge tone="danger">Unusable</Badge>}
          <div className="muted small">
            {unusable ?? [KINDS[kind ?? "bearer"].label, env].filter(Boolean).join(" · ")}
          </div>
        </div>
      ),
    },
    {
      header: "Hosts",
      optional: true,
      cell: ({ hosts }) =>
        hosts.length > 0 ? <span className="mono break">{hosts.join(", ")}</span> : <span className="muted">Any</span>,
    },
    { header: "Used by", optional: true, cell: uses },
    { header: "Updated", optional: true, cell: (secret) => <Time at={secret.updated_at} /> },
    {
      header: "Actions",
      actions: true,
      cell: (secret) => (
        <>
          <Button small needs="admin" aria-label={`Replace ${secret.name}`} onClick={() => setOpen({ old: secret })}>
            Replace
          </Button>
          <ConfirmButton
            small
            variant="ghost"
            icon={Trash2}
            needs="admin"
            aria-label={`Delete ${secret.name}`}
            question={`Delete ${secret.name}?`}
            detail="Requests whose rule names it are denied from then on."
            confirm="Delete"
            success="Secret deleted"
            run={(api) => api.DELETE("/v1/secrets/{name}", { params: { path: { name: secret.name } } })}
          />
        </>
      ),
    },
  ];
  return (
    <Page
      title="Secrets"
      description="Credentials that sandboxes can use and nobody can read back."
      actions={
        <Button variant="primary" icon={Plus} needs="admin" onClick={() => setOpen({})}>
          New secret
        </Button>
      }
    >
      <Card flush>
        <PagedTable
          label="Secrets"
          paged={paged}
          columns={columns}
          rowKey={(secret) => secret.name}
          empty={
            <Empty icon={LockKeyhole} title="No secrets">
              Add one and name it in a policy rule. The proxy then adds it to the requests that the rule allows.
            </Empty>
          }
        />
      </Card>
      {open && <SecretDialog old={open.old} onClose={() => setOpen(undefined)} />}
    </Page>
  );
}
