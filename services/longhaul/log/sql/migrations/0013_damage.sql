-- Why a session is set aside. `longhaul rebuild` clears it once the log can be folded again.
ALTER TABLE longhaul.sessions ADD COLUMN damage text;
CREATE INDEX sessions_set_aside ON longhaul.sessions (id) WHERE damage IS NOT NULL;

-- Such a session holds no slot and is in no queue, so every search for work passes it over. This
-- keeps a replica of the release before, which knows nothing of `damage`, from putting it back.
ALTER TABLE longhaul.sessions ADD CONSTRAINT set_aside_wants_nothing CHECK (
    damage IS NULL OR (lease IS NULL AND wants_worker_since IS NULL AND expires_at_ms IS NULL)
) NOT VALID;
