-- name: take
INSERT INTO longhaul.leases (id, worker, host, pool, slots, sandbox, disk, confinement, expires_at)
VALUES (%(lease)s, %(worker)s, %(host)s, %(pool)s, %(slots)s, %(sandbox)s, %(disk)s, %(confinement)s,
        now() + make_interval(secs => %(seconds)s))
ON CONFLICT DO NOTHING;

-- name: renew
-- No row means that the lease is gone for good. A lease with no sessions gives one row of nulls.
-- It sets the disk too, since a journal of the release before may have granted the lease.
WITH renewed AS (
    UPDATE longhaul.leases SET expires_at = now() + make_interval(secs => %(seconds)s),
        disk = %(disk)s, draining = draining OR %(draining)s
    WHERE id = %(lease)s AND excused IS NULL RETURNING id
)
SELECT s.tenant, s.token, s.head FROM renewed LEFT JOIN longhaul.sessions s ON s.lease = renewed.id;

-- name: claimable
-- A dedicated worker gets its sandbox's session, if that is where the session's latest bootstrap
-- put it. Any other gets sessions that are in no sandbox, nor about to be.
-- Each tenant's sessions are numbered on from those that it has in the pool, and the lowest go first.
-- One whose log the writer is still folding lets the others pass.
-- One whose files are on another disk is left to that disk's worker: for a moment if it has room, and
-- if it has the only copy, until it has been gone for a while. That time counts from no earlier than
-- the session's waking and this worker's start, since workers that start together come up in any order.
-- A worker of the release before names no disk, and gets no session that a later one has had,
-- whose checkpoints it could not read.
WITH attached AS MATERIALIZED (
    SELECT tenant, pool, count(*) FROM longhaul.sessions WHERE lease IS NOT NULL GROUP BY 1, 2
), with_room AS MATERIALIZED (
    SELECT disk FROM longhaul.leases home
    WHERE disk IS NOT NULL AND sandbox IS NULL AND excused IS NULL AND expires_at > now() AND NOT draining
      AND pool = (SELECT pool FROM longhaul.leases WHERE id = %(lease)s)
      AND slots > (SELECT count(*) FROM longhaul.sessions WHERE lease = home.id AND state = 'running')
)
SELECT served.tenant, s.token, lease.worker, lease.host, lease.pool, s.generation
FROM longhaul.leases lease,
     unnest(%(tenants)s::text[], %(most)s::bigint[]) WITH ORDINALITY AS served (tenant, most, turn),
LATERAL (
    SELECT *, row_number() OVER (ORDER BY wants_worker_since) AS place FROM ((
        SELECT token, wants_worker_since, NULL::bigint AS generation FROM longhaul.sessions s
        WHERE lease.sandbox IS NULL
          AND tenant = served.tenant AND pool = lease.pool AND wants_worker_since IS NOT NULL
          AND (tied_to_host IS NULL OR tied_to_host = lease.host) AND id <> ALL (%(folding)s::bigint[])
          AND NOT EXISTS (
              SELECT FROM longhaul.sandboxes box WHERE box.tenant = s.tenant AND box.token = s.token
                 AND (box.generation = s.connection_generation OR box.reserved_by <> '{}'))
          AND (lease.disk IS NOT NULL OR coalesce(cardinality(s.current_disks), 0) = 0)
          AND CASE WHEN s.disk IS NULL OR s.disk = lease.disk THEN true
              WHEN s.only_copy THEN
                  greatest(wants_worker_since, lease.taken_at) < now() - make_interval(secs => %(gone)s)
                  AND NOT EXISTS (
                      SELECT FROM longhaul.leases home
                      WHERE home.disk = s.disk AND home.pool = s.pool AND home.sandbox IS NULL
                        AND home.host = coalesce(s.tied_to_host, home.host)
                        AND (home.excused IS NULL
                             OR home.expires_at > now() - make_interval(secs => %(gone)s)))
              ELSE wants_worker_since < now() - make_interval(secs => %(moment)s)
                  OR s.disk NOT IN (TABLE with_room) END
        ORDER BY wants_worker_since LIMIT %(limit)s
    ) UNION ALL (
        SELECT token, wants_worker_since, box.generation
        FROM longhaul.sandboxes box JOIN longhaul.sessions s USING (tenant, token)
        WHERE box.id = lease.sandbox AND box.generation = s.connection_generation
          AND tenant = served.tenant AND pool = lease.pool AND wants_worker_since IS NOT NULL
          AND (tied_to_host IS NULL OR tied_to_host = lease.host)
          AND (lease.disk IS NOT NULL OR coalesce(cardinality(s.current_disks), 0) = 0)
    )) queued
) s
WHERE lease.id = %(lease)s AND lease.expires_at > now() AND lease.excused IS NULL
  AND (served.most IS NULL OR s.place + (
      SELECT coalesce(sum(count), 0) FROM attached WHERE tenant = served.tenant) <= served.most)
ORDER BY CASE WHEN cardinality(%(tenants)s::text[]) = 1 THEN s.place ELSE s.place + (
             SELECT coalesce(sum(count), 0) FROM attached
             WHERE tenant = served.tenant AND pool = lease.pool) END,
         served.turn
LIMIT %(limit)s;

-- name: seat
SELECT longhaul.seat(%(tenant)s, %(tokens)s, %(most)s);

-- name: standings
-- No rows while nothing is queued, which is the usual case and then costs one probe of an index.
WITH attached AS MATERIALIZED (
    SELECT s.tenant, count(*) AS everywhere, count(*) FILTER (WHERE s.pool = lease.pool) AS in_pool,
           count(*) FILTER (WHERE s.lease = lease.id) AS on_worker
    FROM longhaul.sessions s, longhaul.leases lease
    WHERE s.lease IS NOT NULL AND lease.id = %(lease)s GROUP BY 1
)
SELECT tenant, coalesce(everywhere, 0), coalesce(in_pool, 0), coalesce(on_worker, 0),
       (SELECT count(*) FROM (
           SELECT FROM longhaul.sessions s
           WHERE s.tenant = served.tenant AND wants_worker_since IS NOT NULL LIMIT %(limit)s) queued),
       lease.sandbox IS NULL AND EXISTS (
           SELECT FROM longhaul.sessions s
           WHERE s.tenant = served.tenant AND s.pool = lease.pool
             AND wants_worker_since < now() - make_interval(secs => %(seconds)s)
             AND (tied_to_host IS NULL OR tied_to_host = lease.host)
             AND (lease.disk IS NOT NULL OR coalesce(cardinality(s.current_disks), 0) = 0)
             AND NOT (only_copy AND s.disk IS NOT NULL AND s.disk IS DISTINCT FROM lease.disk)
             AND NOT EXISTS (
                 SELECT FROM longhaul.sandboxes box WHERE box.tenant = s.tenant AND box.token = s.token
                    AND (box.generation = s.connection_generation OR box.reserved_by <> '{}'))),
       most
FROM longhaul.leases lease,
     unnest(%(tenants)s::text[], %(most)s::bigint[]) AS served (tenant, most)
     LEFT JOIN attached USING (tenant)
WHERE lease.id = %(lease)s
  AND EXISTS (SELECT FROM longhaul.sessions WHERE wants_worker_since IS NOT NULL);

-- name: fates
-- What has become of the sessions whose files the lease's disk keeps. No row for one that may return.
SELECT * FROM (
    SELECT kept.tenant, kept.token,
           CASE WHEN s.id IS NULL THEN 'deleted'
                WHEN lease.disk <> ALL (s.current_disks) THEN 'superseded'
                WHEN s.state = 'stopped' THEN 'stopped' END AS fate
    FROM longhaul.leases lease, unnest(%(tenants)s::text[], %(tokens)s::text[]) AS kept (tenant, token)
    LEFT JOIN longhaul.sessions s USING (tenant, token)
    WHERE lease.id = %(lease)s AND lease.disk IS NOT NULL
) judged WHERE fate IS NOT NULL;

-- name: session_of_sandbox
SELECT box.tenant, box.token
FROM longhaul.leases lease JOIN longhaul.sandboxes box ON box.id = lease.sandbox
WHERE lease.id = %(lease)s AND box.generation IS NOT NULL;

-- name: now
-- And whether `expire` or `orphans` could find anything, which spares an idle journal both.
-- It writes to the lease that is due first, so that whatever holds renewals up holds this up too.
WITH probe AS (
    UPDATE longhaul.leases SET slots = slots
    WHERE id = (SELECT id FROM longhaul.leases WHERE excused IS NULL ORDER BY expires_at LIMIT 1)
)
SELECT now(), EXISTS (SELECT FROM longhaul.leases WHERE excused IS NOT NULL OR expires_at < now())
    OR EXISTS (SELECT FROM longhaul.sessions s WHERE lease IS NOT NULL
                  AND NOT EXISTS (SELECT FROM longhaul.leases WHERE id = s.lease));

-- name: expire
-- Judged by a time read beforehand, so a statement that was stuck in a frozen server expires
-- nothing that could not be renewed meanwhile. A lease last renewed before the outage is excused.
-- An ended one stays for as long as sessions may wait for its disk.
WITH tidied AS (
    DELETE FROM longhaul.leases lease
    WHERE excused IS NOT NULL AND NOT EXISTS (SELECT FROM longhaul.sessions s WHERE s.lease = lease.id)
      AND (disk IS NULL OR expires_at < %(now)s - make_interval(secs => %(gone)s))
), forgotten AS (
    DELETE FROM longhaul.lost_workers WHERE lost_at < %(now)s - interval '1 day'
), expired AS (
    UPDATE longhaul.leases
    SET excused = expires_at - make_interval(secs => %(seconds)s) < %(healthy_since)s
    WHERE excused IS NULL AND expires_at < %(now)s RETURNING worker, pool, expires_at
)
INSERT INTO longhaul.lost_workers TABLE expired;

-- name: end
-- A worker that can say this is alive, so no turn of its has killed it.
UPDATE longhaul.leases SET excused = true WHERE id = %(lease)s AND excused IS NULL;

-- name: orphans
SELECT s.tenant, s.token, s.lease, coalesce(lease.excused, true)
FROM longhaul.sessions s LEFT JOIN longhaul.leases lease ON lease.id = s.lease
WHERE s.lease IS NOT NULL AND (lease.id IS NULL OR lease.excused IS NOT NULL)
LIMIT %(limit)s;

-- name: workers
SELECT worker, pool, slots, draining, held.* FROM longhaul.leases lease, LATERAL (
    SELECT count(*) FILTER (WHERE tenant = %(tenant)s), count(*) FILTER (WHERE state = 'running'),
           count(*) FILTER (WHERE state <> 'running')
    FROM longhaul.sessions s WHERE s.lease = lease.id
) held (own, busy, idle)
WHERE expires_at > now() AND excused IS NULL
ORDER BY worker LIMIT %(limit)s;

-- name: lost
SELECT worker, pool, max(lost_at) FROM longhaul.lost_workers WHERE lost_at > now() - interval '1 day'
GROUP BY worker, pool ORDER BY 3 DESC LIMIT %(limit)s;

-- name: queued
SELECT id, head, snapshot, (SELECT title FROM longhaul.listings WHERE session = id), pool, wants_worker_since
FROM longhaul.sessions WHERE tenant = %(tenant)s AND wants_worker_since IS NOT NULL
ORDER BY wants_worker_since LIMIT %(limit)s;

-- name: queued_by_pool
SELECT pool, count(*) FROM longhaul.sessions WHERE tenant = %(tenant)s AND wants_worker_since IS NOT NULL
GROUP BY pool ORDER BY 2 DESC LIMIT %(limit)s;

-- name: holds
-- With no token: any session of the tenant's.
SELECT EXISTS (
    SELECT FROM longhaul.sessions
    WHERE lease = %(lease)s AND tenant = %(tenant)s AND token = coalesce(%(token)s, token));
