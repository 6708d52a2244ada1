-- name: load
-- A row for each change of a batch: its session, and what is remembered of its command.
-- A session's snapshot is sent only with the first of its changes.
SELECT s.id, s.version, s.head, s.digest, s.published, s.connection_generation,
       s.acked_event_seq, s.early_commands, s.lease, s.batch, s.credentials_version,
       CASE WHEN change.first THEN s.snapshot END,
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
-- The one way in. Locks the sessions in key order, skips those that someone else has written since
-- they were loaded, and returns the ids of the rest. It is a single statement, so no lock is held
-- across a round trip and a frozen process blocks nobody.
WITH locked AS MATERIALIZED (
    SELECT id, version FROM longhaul.sessions
    WHERE id = ANY (%(id)b::bigint[]) ORDER BY id FOR NO KEY UPDATE
), written AS (
    UPDATE longhaul.sessions s
    SET version = s.version + 1, updated_at = now(), head = new.head, digest = new.digest,
        connection_generation = new.connection_generation, acked_event_seq = new.acked_event_seq,
        early_commands = new.early_commands, lease = new.lease, batch = new.batch,
        credentials_version = new.credentials_version,
        snapshot = new.snapshot, state = new.state, pool = new.pool, tied_to_host = new.tied_to_host,
        expires_at_ms = new.expires_at_ms,
        wants_worker_since = CASE WHEN new.wants_worker THEN coalesce(s.wants_worker_since, now()) END
    FROM unnest(%(id)b::bigint[], %(version)b::bigint[], %(head)b::bigint[], %(digest)b::bytea[],
                %(connection_generation)b::bigint[], %(acked_event_seq)b::bigint[],
                %(early_commands)b::integer[], %(lease)b::text[], %(batch)b::bigint[],
                %(credentials_version)b::bigint[],
                %(snapshot)b::bytea[], %(state)b::text[], %(pool)b::text[],
                %(tied_to_host)b::text[], %(wants_worker)b::boolean[], %(expires_at_ms)b::bigint[])
         AS new (id, version, head, digest, connection_generation, acked_event_seq,
                 early_commands, lease, batch, credentials_version,
                 snapshot, state, pool, tied_to_host, wants_worker, expires_at_ms)
    JOIN locked USING (id, version)
    WHERE s.id = new.id AND s.id = ANY (%(id)b::bigint[])
    RETURNING s.id
), events AS (
    INSERT INTO longhaul.events (session, seq, traceparent, frame)
    SELECT * FROM unnest(%(event_session)b::bigint[], %(event_seq)b::bigint[],
                         %(event_traceparent)b::text[], %(event_frame)b::bytea[]) AS event (session)
    WHERE session IN (SELECT id FROM written)
), command AS (
    SELECT * FROM unnest(%(command_session)b::bigint[], %(command_id_hash)b::bytea[],
                         %(command_body_hash)b::bytea[], %(command_number)b::bigint[],
                         %(command_ack)b::bytea[], %(command_waiting)b::bytea[],
                         %(command_traceparent)b::text[], %(command_arrived_at)b::timestamptz[])
         AS command (session, id_hash, body_hash, number, ack, waiting, traceparent, arrived_at)
    WHERE session IN (SELECT id FROM written)
), remembered AS (
    INSERT INTO longhaul.commands
        (session, id_hash, body_hash, number, ack, waiting, traceparent, arrived_at)
    SELECT * FROM command WHERE ack IS NOT NULL OR waiting IS NOT NULL
    ON CONFLICT (session, id_hash, body_hash)
    DO UPDATE SET ack = excluded.ack, waiting = excluded.waiting
), forgotten AS (
    DELETE FROM longhaul.commands old USING command
    WHERE (old.session, old.id_hash, old.body_hash)
        = (command.session, command.id_hash, command.body_hash)
      AND old.waiting IS NOT NULL AND command.ack IS NULL AND command.waiting IS NULL
), rpc AS (
    -- Most batches have no reverse calls or credentials, so each kind comes as one JSON argument.
    SELECT * FROM json_to_recordset(%(rpcs)b::text::json)
         AS rpc (session bigint, request_id text, method text, deadline_at_ms bigint, seal_to text,
                 traceparent text, request text, status text, result text)
    WHERE session IN (SELECT id FROM written)
), opened AS (
    INSERT INTO longhaul.rpcs
        (session, request_id, method, deadline_at_ms, seal_to, traceparent, request, status, result)
    SELECT * FROM rpc WHERE seal_to IS NOT NULL
), ended AS (
    UPDATE longhaul.rpcs old
    SET request = NULL, status = rpc.status, result = rpc.result, sent_to = NULL, changed_at = now()
    FROM rpc
    WHERE (old.session, old.request_id) = (rpc.session, rpc.request_id) AND rpc.seal_to IS NULL
      AND old.session = ANY (%(id)b::bigint[]) AND old.result IS NULL AND old.status IS NULL
), supplied AS (
    INSERT INTO longhaul.credentials AS old (session, field, encrypted, arrived_at)
    SELECT * FROM json_to_recordset(%(credentials)b::text::json)
         AS credential (session bigint, field text, encrypted text, arrived_at timestamptz)
    WHERE session IN (SELECT id FROM written)
    ON CONFLICT (session, field)
    DO UPDATE SET encrypted = excluded.encrypted, arrived_at = excluded.arrived_at
    WHERE excluded.arrived_at >= old.arrived_at
)
-- The function is called once, and only for a batch that spent something.
SELECT id FROM written WHERE %(usage)b::text = '[]' OR (SELECT longhaul.add_usage(ARRAY(
    SELECT u FROM json_populate_recordset(NULL::longhaul.usage, %(usage)b::text::json) u
    WHERE session IN (SELECT id FROM written))));
