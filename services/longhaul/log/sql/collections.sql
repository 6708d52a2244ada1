-- name: begin
-- No row if a replica has begun lately. Otherwise how far they have come, and the database's birth.
INSERT INTO longhaul.collections AS old (tenant, begun_at) VALUES (%(tenant)s, now())
ON CONFLICT (tenant) DO UPDATE SET begun_at = now()
WHERE old.begun_at < now() - make_interval(secs => %(seconds)s)
RETURNING examined_until_ms,
          (SELECT (1000 * extract(epoch FROM min(applied_at)))::bigint FROM longhaul.migrations);

-- name: end
UPDATE longhaul.collections SET examined_until_ms = greatest(examined_until_ms, %(until_ms)s)
WHERE tenant = %(tenant)s;

-- name: session
-- No row if there is none, and nulls while it is being deleted.
SELECT id, head FROM longhaul.sessions WHERE tenant = %(tenant)s AND token = %(token)s
UNION ALL
SELECT NULL, NULL FROM longhaul.deletions
WHERE tenant = %(tenant)s AND token = %(token)s AND stage <> 'freed';

-- name: waiting
SELECT id_hash, body_hash, waiting FROM longhaul.commands
WHERE session = %(session)s AND waiting IS NOT NULL
  AND (id_hash, body_hash) > (%(id_hash)s, %(body_hash)s)
ORDER BY id_hash, body_hash LIMIT %(limit)s;

-- name: packs
-- Those of them that the index has, or is about to.
SELECT sha256 FROM longhaul.packs WHERE tenant = %(tenant)s AND sha256 = ANY (%(hashes)s)
UNION ALL
SELECT sha256 FROM longhaul.dropped_packs
WHERE tenant = %(tenant)s AND sha256 = ANY (%(hashes)s) AND stage = 'reserved';
