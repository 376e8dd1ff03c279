-- A list by name includes stopped sandboxes, which `sandboxes_names` leaves out.
CREATE INDEX sandboxes_by_name ON sandboxes (team_id, name, created_at, id) WHERE name IS NOT NULL;
