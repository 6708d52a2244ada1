-- name: find
SELECT frame_hash, admitted FROM longhaul.attempts WHERE id_hash = %(id_hash)s;

-- name: reserve
-- No row means that another frame has it. With `admitted`, this keeps it.
INSERT INTO longhaul.attempts AS old (id_hash, frame_hash, expires_at, admitted)
VALUES (%(id_hash)s, %(frame_hash)s, %(expires_at)s, %(admitted)s)
ON CONFLICT (id_hash) DO UPDATE SET admitted = old.admitted OR excluded.admitted
WHERE old.frame_hash = excluded.frame_hash
RETURNING true;

-- name: release
DELETE FROM longhaul.attempts
WHERE id_hash = %(id_hash)s AND frame_hash = %(frame_hash)s AND NOT admitted;

-- name: tidy
DELETE FROM longhaul.attempts WHERE id_hash IN (
    SELECT id_hash FROM longhaul.attempts WHERE expires_at < %(before)s
    LIMIT %(limit)s FOR UPDATE SKIP LOCKED
)
RETURNING true;
