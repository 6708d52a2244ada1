-- name: set_aside
-- No row if it is set aside already, or deleted. The version moves, so no writer's draft outlives this.
-- A session that was at rest keeps its state, and retention deletes it when it would have.
UPDATE longhaul.sessions
SET damage = %(reason)s, version = version + 1,
    lease = NULL, wants_worker_since = NULL, expires_at_ms = NULL,
    state = CASE WHEN state IN ('idle', 'stopped', 'error') THEN state END
WHERE id = %(id)s AND damage IS NULL
RETURNING tenant, token;

-- name: of_session
SELECT damage FROM longhaul.sessions WHERE id = %(id)s;
