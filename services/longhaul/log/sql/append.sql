-- name: load
-- A row for each change of a batch: its session, and what is remembered of its command.
-- A session's snapshot is sent only with the first of its changes.
SELECT s.id, s.version, s.head, s.digest, s.published, s.connection_generation,
       s.acked_event_seq, s.early_commands, s.lease, s.batch, s.credentials_version,
       CASE WHEN change.first THEN s.snapshot END, s.damage,
       same.ack, same.waiting IS NOT NULL, other.found IS NOT NULL
FROM unnest(%(tenant)b::text[], %(token)b::text[], %(first)b::boolean[],
            %(id_hash)b::bytea[], %(body_hash)b::bytea[])
     WITH ORDINALITY AS change (tenant, token, first, id_hash, body_hash, position)
LEFT JOIN LATERAL (
    SELECT * FROM longhaul.sessions WHERE tenant = change.tenant AND token = change.token LIMIT 1
) s ON true
LEFT JOIN LATERAL (
    SELECT ack, waiting FROM longhaul.commands
    WHERE session = s.id AND id_hash = change.id_hash AND body_hash = change.body_hash LIMIT 1
) same ON true
LEFT JOIN LATERAL (
    SELECT true AS found FROM longhaul.commands
    WHERE session = s.id AND id_hash = change.id_hash AND body_hash <> change.body_hash LIMIT 1
) other ON true
ORDER BY change.position;

-- name: create
INSERT INTO longhaul.sessions (tenant, token)
SELECT * FROM unnest(%(tenant)b::text[], %(token)b::text[]) ORDER BY 1, 2
ON CONFLICT DO NOTHING;

-- name: append
SELECT longhaul.append(
    %(drafts)s::json, %(snapshots)b::bytea[], %(event_sessions)s::bigint[], %(event_seqs)s::bigint[],
    %(event_traceparents)b::text[], %(event_frames)b::bytea[], %(commands)s::json, %(rpcs)s::json,
    %(credentials)s::json, %(usage)s::json);
