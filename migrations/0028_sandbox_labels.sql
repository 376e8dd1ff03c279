-- Finds sandboxes by label, newest first. Under row-level security, Postgres would use no index on `labels` itself.

CREATE TABLE sandbox_labels (
    team_id text NOT NULL,
    -- Of the key and the value, which together may be long.
    digest bytea NOT NULL,
    created_at timestamptz NOT NULL,
    id text NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    PRIMARY KEY (id, digest)
);
CREATE INDEX sandbox_labels_by_age ON sandbox_labels (team_id, digest, created_at, id);

CREATE FUNCTION label_digest(key text, value text) RETURNS bytea LANGUAGE sql STABLE
    AS $$ SELECT substr(sha256(convert_to(length(key) || ' ' || key || value, 'UTF8')), 1, 16) $$;

CREATE FUNCTION index_labels() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    DELETE FROM sandbox_labels WHERE id = NEW.id;
    INSERT INTO sandbox_labels
        SELECT NEW.team_id, label_digest(key, value), NEW.created_at, NEW.id FROM jsonb_each_text(NEW.labels);
    RETURN NULL;
END
$$;
CREATE TRIGGER labelled AFTER INSERT ON sandboxes FOR EACH ROW
    WHEN (NEW.labels <> '{}') EXECUTE FUNCTION index_labels();
CREATE TRIGGER relabelled AFTER UPDATE OF labels, created_at ON sandboxes FOR EACH ROW
    WHEN (NEW.labels <> OLD.labels OR NEW.labels <> '{}' AND NEW.created_at <> OLD.created_at)
    EXECUTE FUNCTION index_labels();
INSERT INTO sandbox_labels SELECT team_id, label_digest(key, value), created_at, id FROM sandboxes, jsonb_each_text(labels);

ALTER TABLE sandbox_labels ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_teams ON sandbox_labels USING (team_id IN (SELECT id FROM teams));
GRANT SELECT ON sandbox_labels TO pinfold_tenant;
