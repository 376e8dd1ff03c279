-- Templates, what their builds are fed and keep, and teams' pools.

-- One row per version. A deleted one stays, because sandboxes name it and its number is never given out again.
CREATE TABLE templates (
    id text PRIMARY KEY,
    tenant_id text NOT NULL,
    team_id text NOT NULL,
    name text NOT NULL,
    version integer NOT NULL,
    -- Made for a sandbox's `image`, and named by that reference.
    implicit boolean NOT NULL,
    state text NOT NULL DEFAULT 'building',
    failure text,

    -- The version of the JSON in this row.
    format integer NOT NULL DEFAULT 1,
    source jsonb NOT NULL,
    steps jsonb NOT NULL,
    start jsonb,
    resources jsonb NOT NULL,
    no_cache boolean NOT NULL,
    fingerprint bytea NOT NULL,

    -- How far the build is: 0 is the source, then come the steps, then the start command.
    stage integer NOT NULL DEFAULT 0,
    -- What the stages so far have made. Null once nothing needs it.
    image jsonb,
    args jsonb NOT NULL DEFAULT '{}',
    -- The sandbox in which this stage runs, or since when it has waited for one.
    sandbox_id text,
    waiting_since timestamptz,
    reminded_at timestamptz NOT NULL DEFAULT now(),
    -- A snapshot that this row holds: the one with the start command running, or a step's until it is dropped.
    snapshot_id text,
    -- Whether a deleted version's log, image and snapshot are gone.
    purged boolean NOT NULL DEFAULT false,

    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- When these inputs were last asked for, which decides what the bare name means.
    requested_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at timestamptz,

    UNIQUE (team_id, name, version),
    FOREIGN KEY (tenant_id, team_id) REFERENCES teams (tenant_id, id)
);
CREATE INDEX templates_by_age ON templates (team_id, created_at, id) WHERE state <> 'deleted';
CREATE INDEX templates_current ON templates (team_id, name, requested_at) WHERE state = 'ready';
CREATE INDEX templates_building ON templates (team_id, implicit, created_at) WHERE state = 'building';
CREATE INDEX templates_perishable ON templates (requested_at) WHERE state = 'failed' OR (implicit AND state = 'ready');
CREATE INDEX templates_to_purge ON templates (created_at) WHERE state = 'deleted' AND NOT purged;

-- What an import or a step gave, by a hash of all that went into it.
CREATE TABLE template_cache (
    tenant_id text NOT NULL,
    team_id text NOT NULL,
    key bytea NOT NULL,
    image jsonb NOT NULL,
    used_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (team_id, key),
    FOREIGN KEY (tenant_id, team_id) REFERENCES teams (tenant_id, id)
);
CREATE INDEX template_cache_by_use ON template_cache (used_at);

-- A row comes before its object, so that an upload which is cut off is cleared away too.
CREATE TABLE uploads (
    -- The object's name in the team's `uploads/`.
    object text PRIMARY KEY,
    tenant_id text NOT NULL,
    team_id text NOT NULL,
    -- Null until all of it is stored.
    digest text,
    size bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    UNIQUE (team_id, digest),
    FOREIGN KEY (tenant_id, team_id) REFERENCES teams (tenant_id, id)
);
CREATE INDEX uploads_by_expiry ON uploads (expires_at);

-- All null in the operator's pools.
ALTER TABLE pools
    ADD tenant_id text,
    ADD team_id text,
    ADD template_name text,
    -- Whether it moves to whichever version the name means.
    ADD follows boolean NOT NULL DEFAULT false,
    -- Takes the place of each version's own resources.
    ADD own_resources jsonb,
    ADD FOREIGN KEY (tenant_id, team_id) REFERENCES teams (tenant_id, id) MATCH FULL,
    ADD UNIQUE (team_id, template_name);
-- A sandbox's record outlives its pool.
ALTER TABLE sandboxes DROP CONSTRAINT sandboxes_pool_id_fkey;

-- The pool's row is locked here, as it is while the pool grows, so no sandbox of the old shape is left or added.
CREATE FUNCTION pool_changed() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'DELETE' OR (TG_OP = 'UPDATE' AND (NEW.template, NEW.millicpus, NEW.memory_mib, NEW.disk_mib)
        <> (OLD.template, OLD.millicpus, OLD.memory_mib, OLD.disk_mib))
    THEN
        UPDATE sandboxes SET state = 'stopping', stop_reason = 'released'
        WHERE pool_id = OLD.id AND tenant_id IS NULL AND state = 'starting';
    END IF;
    INSERT INTO outbox (subject) VALUES (coalesce(NEW.id, OLD.id));
    IF TG_OP = 'DELETE' AND OLD.team_id IS NOT NULL THEN
        PERFORM audit(OLD.team_id, NULL, 'pool.deleted', json_build_object('pool_id', OLD.id,
            'template', OLD.template_name, 'template_version', OLD.template_version,
            'min', OLD.min_size, 'max', OLD.max_size));
    ELSIF NEW.team_id IS NOT NULL THEN
        PERFORM audit(NEW.team_id, NULL, 'pool.changed', json_build_object('pool_id', NEW.id,
            'template', NEW.template_name, 'template_version', NEW.template_version,
            'min', NEW.min_size, 'max', NEW.max_size));
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER changed AFTER INSERT OR DELETE OR UPDATE OF template, min_size, max_size ON pools
    FOR EACH ROW EXECUTE FUNCTION pool_changed();

-- Moves the name's pool to the version that it should hold now, and deletes it if there is none.
CREATE FUNCTION align_pool(in_team text, in_name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    pool pools;
    wanted templates;
    size jsonb;
BEGIN
    SELECT * INTO pool FROM pools WHERE team_id = in_team AND template_name = in_name FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT * INTO wanted FROM templates
    WHERE team_id = in_team AND name = in_name AND state = 'ready' AND (pool.follows OR id = pool.template)
    ORDER BY requested_at DESC LIMIT 1;
    IF NOT FOUND THEN
        DELETE FROM pools WHERE id = pool.id;
    ELSIF wanted.id <> pool.template THEN
        size := wanted.resources || CASE WHEN wanted.start IS NULL THEN coalesce(pool.own_resources, '{}') ELSE '{}' END;
        UPDATE pools SET template = wanted.id, template_version = wanted.version,
            millicpus = (size->>'millicpus')::integer, memory_mib = (size->>'memory_mib')::integer,
            disk_mib = (size->>'disk_mib')::integer
        WHERE id = pool.id;
    END IF;
END
$$;

-- No change of a version commits without its sandbox released, its pool aligned, its log closed, its note and its audit event.
CREATE FUNCTION template_changed() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    IF OLD.sandbox_id IS DISTINCT FROM NEW.sandbox_id THEN
        UPDATE sandboxes SET state = 'stopping', stop_reason = 'released'
        WHERE id = OLD.sandbox_id AND team_id = NEW.team_id AND state NOT IN ('stopping', 'stopped');
    END IF;
    IF 'ready' IN (OLD.state, NEW.state) THEN
        PERFORM align_pool(NEW.team_id, NEW.name);
    END IF;
    IF OLD.state IS NOT DISTINCT FROM NEW.state THEN
        RETURN NULL;
    END IF;
    IF NEW.state = 'building' THEN
        INSERT INTO outbox (subject) VALUES (NEW.id);
    ELSIF OLD.state = 'building' THEN
        PERFORM close_log(NEW.id, NEW.tenant_id, NEW.team_id);
        -- It is the turn of a build that was queued.
        INSERT INTO outbox (subject) SELECT id FROM templates
        WHERE team_id = NEW.team_id AND implicit = NEW.implicit AND state = 'building' AND stage = 0
        ORDER BY created_at LIMIT 8;
    END IF;
    PERFORM audit(NEW.team_id, NULL,
        'template.' || CASE NEW.state WHEN 'building' THEN 'created' WHEN 'ready' THEN 'built' ELSE NEW.state END,
        json_build_object('template_id', NEW.id, 'name', NEW.name, 'version', NEW.version,
            'failure_detail', NEW.failure));
    RETURN NULL;
END
$$;
CREATE TRIGGER changed AFTER INSERT OR UPDATE OF state, sandbox_id, requested_at ON templates
    FOR EACH ROW EXECUTE FUNCTION template_changed();

ALTER TABLE templates ENABLE ROW LEVEL SECURITY;
ALTER TABLE template_cache ENABLE ROW LEVEL SECURITY;
ALTER TABLE uploads ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_tenant ON templates USING (tenant_id = current_tenant());
CREATE POLICY own_tenant ON template_cache USING (tenant_id = current_tenant());
CREATE POLICY own_tenant ON uploads USING (tenant_id = current_tenant());
DROP POLICY own_namespaces ON pools;
CREATE POLICY own_namespaces ON pools FOR SELECT
    USING (tenant_id IS NULL AND EXISTS (SELECT FROM teams WHERE teams.namespace = pools.namespace));
CREATE POLICY own_tenant ON pools USING (tenant_id = current_tenant());
-- A warm sandbox of a template holds its team's files before anybody has claimed it.
CREATE POLICY own_templates ON sandboxes AS RESTRICTIVE USING (
    tenant_id IS NOT NULL OR template = 'base' OR EXISTS (SELECT FROM templates WHERE templates.id = sandboxes.template)
);
GRANT SELECT, INSERT, UPDATE ON templates, uploads TO pinfold_tenant;
GRANT INSERT, UPDATE, DELETE ON pools TO pinfold_tenant;
