-- What clients of E2B's protocol can set beyond the native API.

ALTER TABLE sandboxes
    -- A call also wakes it from a pause that was requested or came with its TTL.
    ADD COLUMN auto_resume boolean NOT NULL DEFAULT false,
    -- The kind of snapshot that the end of its TTL pauses it into.
    ADD COLUMN expiry_saves text NOT NULL DEFAULT 'memory',
    -- It has headers for the proxy to set. They rest in `signing_secrets`, under its id.
    ADD COLUMN adds_headers boolean NOT NULL DEFAULT false,
    -- Null unless an E2B client made it. Fields may be added, with defaults, and never renamed.
    ADD COLUMN e2b jsonb,
    -- The keys that have been given its access token, which a signed link is tried against.
    ADD COLUMN e2b_key_ids text[];
CREATE INDEX sandboxes_with_e2b_tokens ON sandboxes (created_at) WHERE e2b_key_ids IS NOT NULL AND state <> 'stopped';

CREATE FUNCTION forget_headers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM signing_secrets WHERE owner_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER forget_headers AFTER UPDATE OF state ON sandboxes FOR EACH ROW
    WHEN (NEW.adds_headers AND NEW.state = 'stopped') EXECUTE FUNCTION forget_headers();

ALTER TABLE secrets
    ADD COLUMN version integer NOT NULL DEFAULT 1,
    ADD COLUMN e2b_metadata jsonb NOT NULL DEFAULT '{}';

-- A built-in template that was made for the team, and that a later release may replace.
ALTER TABLE templates ADD COLUMN built_in boolean NOT NULL DEFAULT false;

-- E2B names a build before its steps are known, and gives builds tags.
CREATE TABLE e2b_builds (
    -- The 32 hex digits of a UUID.
    id text PRIMARY KEY,
    tenant_id text NOT NULL,
    team_id text NOT NULL,
    name text NOT NULL,
    tags text[] NOT NULL,
    resources jsonb NOT NULL,
    -- Null until it has been started.
    template_id text,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    FOREIGN KEY (tenant_id, team_id) REFERENCES teams (tenant_id, id)
);
CREATE INDEX e2b_builds_by_name ON e2b_builds (team_id, name);
CREATE INDEX e2b_builds_by_template ON e2b_builds (template_id);

-- The client's own hash of the files in an upload.
CREATE TABLE e2b_uploads (
    tenant_id text NOT NULL,
    team_id text NOT NULL,
    hash text NOT NULL,
    digest text NOT NULL,
    PRIMARY KEY (team_id, hash),
    FOREIGN KEY (tenant_id, team_id) REFERENCES teams (tenant_id, id),
    FOREIGN KEY (team_id, digest) REFERENCES uploads (team_id, digest) ON DELETE CASCADE
);

ALTER TABLE e2b_builds ENABLE ROW LEVEL SECURITY;
ALTER TABLE e2b_uploads ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_tenant ON e2b_builds USING (tenant_id = current_tenant());
CREATE POLICY own_tenant ON e2b_uploads USING (tenant_id = current_tenant());
GRANT SELECT, INSERT, UPDATE, DELETE ON e2b_builds, e2b_uploads TO pinfold_tenant;
