-- name: next
-- A holder with an old hold that has not been looked at, its session if it has one, and what is old.
SELECT holder, s.id, s.head, now() - make_interval(secs => %(seconds)s) FROM (
    SELECT holder FROM longhaul.holds
    WHERE tenant = %(tenant)s AND NOT is_reviewed
      AND held_at < now() - make_interval(secs => %(seconds)s)
    ORDER BY held_at LIMIT 1
) h LEFT JOIN longhaul.sessions s ON (s.tenant, s.token) = (%(tenant)s, holder) AND damage IS NULL;

-- name: events
SELECT frame FROM longhaul.events
WHERE session = %(session)s AND seq > %(after)s AND seq <= %(until)s
  AND substring(frame FOR 160) LIKE ANY (%(patterns)s::bytea[])
ORDER BY seq;

-- name: thin
-- A hold that is later than the log's newest is of a save that has yet to be logged. It may have the
-- name of an old one, whose files it has again.
UPDATE longhaul.holds SET is_reviewed = true, root = CASE
    WHEN name = ANY (%(names)s::text[]) AND held_at <= (
        SELECT held_at FROM longhaul.holds
        WHERE (tenant, holder, name) = (%(tenant)s, %(token)s, %(newest)s::text))
    THEN NULL ELSE root END
FROM (SELECT longhaul.lock_chunks(%(tenant)s)) locked
WHERE tenant = %(tenant)s AND holder = %(token)s AND held_at < %(before)s
  AND (NOT is_reviewed OR root IS NOT NULL AND name = ANY (%(names)s::text[]));
