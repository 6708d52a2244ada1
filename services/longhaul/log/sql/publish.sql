-- name: mark
-- Losing a mark costs only a repeat that JetStream drops, so this commit need not wait for the disk.
WITH locked AS MATERIALIZED (
    SELECT id, set_config('synchronous_commit', 'off', true) FROM longhaul.sessions
    WHERE id = ANY (%(id)b::bigint[]) ORDER BY id FOR NO KEY UPDATE
)
UPDATE longhaul.sessions s SET published = mark.seq
FROM unnest(%(id)b::bigint[], %(seq)b::bigint[]) AS mark (id, seq) JOIN locked USING (id)
WHERE s.id = mark.id AND s.id = ANY (%(id)b::bigint[]) AND s.published < mark.seq;

-- name: left_behind
SELECT id, tenant, token, published, head, snapshot FROM longhaul.sessions
WHERE published < head AND updated_at < now() - make_interval(secs => %(seconds)s)
  AND tenant = ANY (%(tenants)s) AND damage IS NULL
LIMIT %(limit)s;
