-- name: workers
-- A dedicated worker belongs to one session, so it is given no other work. For as long as the same
-- workers live, the same `seed` puts them in the same order.
SELECT id, worker FROM longhaul.leases
WHERE pool = %(pool)s AND sandbox IS NULL AND expires_at > now() AND excused IS NULL
ORDER BY md5(id || %(seed)s) LIMIT %(limit)s;

-- name: pool_of
-- A dedicated worker gets the sign-ins of its own session's tenant alone.
SELECT pool FROM longhaul.leases lease
WHERE id = %(lease)s AND excused IS NULL AND (sandbox IS NULL OR EXISTS (
    SELECT FROM longhaul.sessions s WHERE s.lease = lease.id AND s.tenant = %(tenant)s));

-- name: read
-- Always one row. The tokens and the job come from one snapshot, so a renewal that is still open
-- has not replaced these tokens.
SELECT stored.encrypted, job.id, job.lease, lease.worker, job.expires_at,
       job.expires_at <= now(), job.error
FROM (VALUES (%(tenant)s::text, %(pool)s::text, %(provider)s::text, %(kind)s::text))
    asked (tenant, pool, provider, kind)
LEFT JOIN longhaul.sign_ins stored USING (tenant, pool, provider)
LEFT JOIN longhaul.sign_in_jobs job USING (tenant, pool, provider, kind)
LEFT JOIN longhaul.leases lease ON lease.id = job.lease AND lease.excused IS NULL;

-- name: open
-- Takes the place of the job that the caller saw was over, and of no other. A renewal is opened
-- only for the tokens that the caller saw.
INSERT INTO longhaul.sign_in_jobs AS job (tenant, pool, provider, kind, id, lease, expires_at)
SELECT %(tenant)s, %(pool)s, %(provider)s, %(kind)s, %(id)s, %(lease)s,
       now() + make_interval(secs => %(seconds)s)
WHERE %(kind)s::text = 'sign-in' OR EXISTS (
    SELECT FROM longhaul.sign_ins WHERE tenant = %(tenant)s AND pool = %(pool)s
       AND provider = %(provider)s AND encrypted = %(encrypted)s)
ON CONFLICT (tenant, pool, provider, kind) DO UPDATE
SET id = excluded.id, lease = excluded.lease, expires_at = excluded.expires_at, error = NULL
WHERE job.id = %(over)s;

-- name: fail
UPDATE longhaul.sign_in_jobs
SET error = %(error)s, expires_at = now() + make_interval(secs => %(seconds)s)
WHERE id = %(id)s AND lease = %(lease)s AND error IS NULL;

-- name: store
-- A sign-in that was cancelled, or has expired, stores nothing. One that is stored ends the renewal
-- of the one before it.
WITH ended AS (
    DELETE FROM longhaul.sign_in_jobs WHERE id = %(id)s AND lease = %(lease)s AND expires_at > now()
    RETURNING tenant, pool, provider
), overtaken AS (
    DELETE FROM longhaul.sign_in_jobs job USING ended
    WHERE (job.tenant, job.pool, job.provider, job.kind)
        = (ended.tenant, ended.pool, ended.provider, 'renewal')
    RETURNING job.id
)
-- The count makes this wait for a renewal that is being stored at this moment.
INSERT INTO longhaul.sign_ins
SELECT tenant, pool, provider, %(encrypted)s FROM ended WHERE (SELECT count(*) FROM overtaken) >= 0
ON CONFLICT (tenant, pool, provider) DO UPDATE SET encrypted = excluded.encrypted;

-- name: renew
-- However late it comes, since the old tokens are spent. It brings back no sign-in that is gone.
WITH ended AS (
    DELETE FROM longhaul.sign_in_jobs WHERE id = %(id)s AND lease = %(lease)s
    RETURNING tenant, pool, provider
)
UPDATE longhaul.sign_ins stored SET encrypted = %(encrypted)s FROM ended
WHERE (stored.tenant, stored.pool, stored.provider) = (ended.tenant, ended.pool, ended.provider);

-- name: cancel
DELETE FROM longhaul.sign_in_jobs
WHERE tenant = %(tenant)s AND pool = %(pool)s AND provider = %(provider)s AND kind = %(kind)s
RETURNING id, lease;

-- name: forget
DELETE FROM longhaul.sign_ins WHERE tenant = %(tenant)s AND pool = %(pool)s AND provider = %(provider)s;

-- name: page
SELECT tenant, pool, provider, encrypted FROM longhaul.sign_ins
WHERE (tenant, pool, provider) > (%(tenant)s, %(pool)s, %(provider)s)
ORDER BY tenant, pool, provider LIMIT %(limit)s;

-- name: replace
-- A row that a renewal has replaced meanwhile is left as it is.
UPDATE longhaul.sign_ins SET encrypted = %(new)s
WHERE tenant = %(tenant)s AND pool = %(pool)s AND provider = %(provider)s AND encrypted = %(old)s;
