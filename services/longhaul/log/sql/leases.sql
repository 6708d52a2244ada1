-- name: take
INSERT INTO longhaul.leases (id, worker, pool, slots, expires_at)
VALUES (%(lease)s, %(worker)s, %(pool)s, %(slots)s, now() + make_interval(secs => %(seconds)s))
ON CONFLICT DO NOTHING;

-- name: renew
-- No row means that the lease is gone for good. A lease with no sessions gives one row of nulls.
WITH renewed AS (
    UPDATE longhaul.leases SET expires_at = now() + make_interval(secs => %(seconds)s)
    WHERE id = %(lease)s RETURNING id
)
SELECT s.tenant, s.token, s.head FROM renewed LEFT JOIN longhaul.sessions s ON s.lease = renewed.id;

-- name: claimable
SELECT s.tenant, s.token, lease.worker FROM longhaul.leases lease, LATERAL (
    SELECT tenant, token FROM longhaul.sessions
    WHERE pool = lease.pool AND wants_worker_since IS NOT NULL AND tenant = ANY (%(tenants)s)
    ORDER BY wants_worker_since LIMIT %(limit)s
) s
WHERE lease.id = %(lease)s AND lease.expires_at > now();

-- name: expire
DELETE FROM longhaul.leases WHERE expires_at < now();

-- name: end
DELETE FROM longhaul.leases WHERE id = %(lease)s;

-- name: orphans
SELECT tenant, token, lease FROM longhaul.sessions s
WHERE lease IS NOT NULL AND NOT EXISTS (SELECT FROM longhaul.leases WHERE id = s.lease)
LIMIT %(limit)s;

-- name: workers
SELECT worker, pool, slots,
       (SELECT count(*) FROM longhaul.sessions s WHERE s.lease = lease.id AND tenant = %(tenant)s)
FROM longhaul.leases lease WHERE expires_at > now() ORDER BY worker LIMIT %(limit)s;
