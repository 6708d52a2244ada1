-- name: workers
SELECT worker, host, pool, slots, (SELECT count(*) FROM longhaul.sessions s WHERE s.lease = lease.id),
       confinement
FROM longhaul.leases lease WHERE expires_at > now() AND excused IS NULL
ORDER BY pool, worker;

-- name: sessions
-- Each half reads a partial index, so sleeping sessions cost nothing.
SELECT tenant, pool, count(*) FILTER (WHERE since IS NULL), count(since),
       coalesce(extract(epoch FROM now() - min(since)), 0)::float8
FROM (
    SELECT tenant, pool, NULL::timestamptz AS since FROM longhaul.sessions WHERE lease IS NOT NULL
    UNION ALL
    SELECT tenant, pool, wants_worker_since FROM longhaul.sessions WHERE wants_worker_since IS NOT NULL
) busy
WHERE tenant = ANY (%(tenants)s) GROUP BY tenant, pool;

-- name: unpublished
-- A busy session is always a little behind, so the age is that of its first unpublished event.
SELECT coalesce(sum(head - published), 0)::bigint,
       coalesce(extract(epoch FROM now() - min((
           SELECT longhaul.time_of(frame)::timestamptz FROM longhaul.events
           WHERE session = s.id AND seq = s.published + 1))), 0)::float8
FROM longhaul.sessions s WHERE published < head AND tenant = ANY (%(tenants)s) AND damage IS NULL;

-- name: set_aside
-- The first of them, each with the number of all.
SELECT tenant, token, damage, count(*) OVER () FROM longhaul.sessions
WHERE damage IS NOT NULL AND tenant = ANY (%(tenants)s) ORDER BY id LIMIT %(limit)s;

-- name: stored
SELECT tenant, byte_size FROM longhaul.chunk_stores WHERE tenant = ANY (%(tenants)s);
