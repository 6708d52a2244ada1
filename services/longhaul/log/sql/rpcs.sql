-- name: one
SELECT r.method, r.deadline_at_ms, r.seal_to, r.traceparent, r.status, r.result
FROM longhaul.rpcs r JOIN longhaul.sessions s ON s.id = r.session
WHERE s.tenant = %(tenant)s AND s.token = %(token)s AND r.request_id = %(request_id)s;

-- name: busy_tenants
SELECT DISTINCT s.tenant FROM longhaul.rpcs r JOIN longhaul.sessions s ON s.id = r.session
WHERE r.result IS NULL AND (r.status IS NULL OR r.sent_to IS NULL) AND s.tenant = ANY (%(tenants)s)
  AND s.damage IS NULL;

-- name: overdue
SELECT s.token, r.request_id, r.traceparent
FROM longhaul.rpcs r JOIN longhaul.sessions s ON s.id = r.session
WHERE r.result IS NULL AND r.status IS NULL AND r.deadline_at_ms < %(before_ms)s
  AND s.tenant = %(tenant)s AND s.damage IS NULL
LIMIT %(limit)s;

-- name: unsent
-- Requests that the present stream has not had, and cancels that no stream has.
SELECT s.token, s.id, s.head, s.snapshot,
       r.request_id, r.method, r.deadline_at_ms, r.seal_to, r.traceparent, r.request, r.status
FROM longhaul.rpcs r JOIN longhaul.sessions s ON s.id = r.session
WHERE r.result IS NULL AND (r.status IS NULL OR r.sent_to IS NULL)
  AND r.sent_to IS DISTINCT FROM %(stream)s AND s.tenant = %(tenant)s AND s.damage IS NULL
  AND r.changed_at < now() - make_interval(secs => %(seconds)s)
ORDER BY r.changed_at LIMIT %(limit)s;

-- name: mark
-- A request's mark must not pass for that of a cancel which has come since.
-- A row that an append holds is changing anyway, and waiting for it could deadlock.
WITH free AS MATERIALIZED (
    SELECT r.session, r.request_id
    FROM unnest(%(token)s::text[], %(request_id)s::text[], %(open)s::boolean[])
         AS sent (token, request_id, open)
    JOIN longhaul.sessions s ON s.tenant = %(tenant)s AND s.token = sent.token
    JOIN longhaul.rpcs r ON r.session = s.id AND r.request_id = sent.request_id
    WHERE (r.status IS NULL) = sent.open
    FOR NO KEY UPDATE OF r SKIP LOCKED
)
UPDATE longhaul.rpcs r SET sent_to = %(stream)s FROM free
WHERE (r.session, r.request_id) = (free.session, free.request_id);

-- name: tidy
DELETE FROM longhaul.rpcs WHERE deadline_at_ms < %(before_ms)s AND status IS NOT NULL;
