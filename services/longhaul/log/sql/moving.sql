-- name: snapshot
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY;

-- name: session
SELECT id, head, digest, connection_generation, acked_event_seq, snapshot,
       EXISTS (SELECT FROM longhaul.credentials WHERE session = s.id)
FROM longhaul.sessions s WHERE tenant = %(tenant)s AND token = %(token)s AND head > 0;

-- name: commands
-- An early one has no ack yet, so its sender sends it again.
SELECT id_hash, body_hash, number, ack, (1000 * extract(epoch FROM arrived_at))::bigint
FROM longhaul.commands WHERE session = %(session)s AND ack IS NOT NULL ORDER BY 1, 2;

-- name: obstacle
-- Frees a deleted session's id early if the import has at least its events: JetStream then takes
-- no new event for a repeat. Gives a null if a session has the id, or else when it will be free.
WITH freed AS (
    DELETE FROM longhaul.deletions WHERE tenant = %(tenant)s AND token = %(token)s
       AND stage = 'erased' AND claim IS NULL AND head <= %(head)s RETURNING true
)
SELECT NULL::timestamptz FROM longhaul.sessions WHERE tenant = %(tenant)s AND token = %(token)s
UNION ALL
SELECT quiet_at FROM longhaul.deletions
WHERE tenant = %(tenant)s AND token = %(token)s AND stage <> 'freed' AND NOT EXISTS (TABLE freed);

-- name: next_id
SELECT nextval(pg_get_serial_sequence('longhaul.sessions', 'id'));

-- name: create
-- Its events are not published again. No worker has the lease, so a journal detaches the old one.
INSERT INTO longhaul.sessions (
    id, tenant, token, head, published, digest, connection_generation, acked_event_seq, lease,
    snapshot, state, pool, tied_to_host, expires_at_ms, wants_worker_since)
OVERRIDING SYSTEM VALUE
VALUES (%(session)s, %(tenant)s, %(token)s, %(head)s, %(head)s, %(digest)s, %(connection_generation)s,
        %(acked_event_seq)s, CASE WHEN %(attached)s THEN 'imported' END, %(snapshot)s, %(state)s,
        %(pool)s, %(tied_to_host)s, %(expires_at_ms)s, CASE WHEN %(wants_worker)s THEN now() END);

-- name: note_fork
SELECT longhaul.note_fork(session, frame) FROM longhaul.events WHERE session = %(session)s AND seq = 1;

-- name: add_events
COPY longhaul.events (session, seq, traceparent, frame) FROM STDIN;

-- name: add_commands
COPY longhaul.commands (session, id_hash, body_hash, number, ack, arrived_at) FROM STDIN;

-- name: add_usage
SELECT longhaul.add_usage(
    ARRAY(SELECT u FROM json_populate_recordset(NULL::longhaul.usage, %(usage)s::text::json) u));

-- name: holds
SELECT name, root FROM longhaul.holds WHERE tenant = %(tenant)s AND holder = %(token)s;

-- name: chunks
-- Those roots and all below them. One that the index lacks has nulls.
WITH RECURSIVE below (id) AS (
    SELECT unnest(%(roots)b::bytea[])
    UNION
    SELECT child FROM below, longhaul.ids_in((
        SELECT children FROM longhaul.chunks c WHERE (c.id, c.tenant) = (below.id, %(tenant)s))) child
)
SELECT (SELECT sha256 FROM longhaul.packs WHERE id = c.pack), below.id, start, length,
       is_lost, children
FROM below LEFT JOIN LATERAL (
    SELECT * FROM longhaul.chunks c WHERE (c.id, c.tenant) = (below.id, %(tenant)s) LIMIT 1) c ON true
ORDER BY pack, start;

-- name: keys
SELECT id, encrypted FROM longhaul.chunk_keys
WHERE tenant = %(tenant)s AND id = ANY (%(ids)s::text[]) ORDER BY id;

-- name: add_pack
SELECT longhaul.add_pack(
    %(tenant)s, %(token)s, %(sha256)s, %(byte_size)s::bigint, %(ids)b::bytea[], %(starts)b::integer[],
    %(lengths)b::integer[], %(families)b::bytea[], %(unsound)b::boolean[], %(lost)b::boolean[]);

-- name: add_key
-- It has no number, so no save uses it. Only a copy that opens replaces one that was imported.
INSERT INTO longhaul.chunk_keys AS old (tenant, id, encrypted)
VALUES (%(tenant)s, %(id)s, %(encrypted)s)
ON CONFLICT (tenant, id) DO UPDATE SET encrypted = excluded.encrypted
WHERE %(opens)s AND old.number IS NULL;

-- name: add_holds
WITH given AS (SELECT * FROM unnest(%(names)s::text[], %(roots)b::bytea[]) given (name, root)),
thinned AS (
    INSERT INTO longhaul.holds (tenant, holder, name)
    SELECT %(tenant)s, %(token)s, name FROM given WHERE root IS NULL ON CONFLICT DO NOTHING
)
SELECT longhaul.hold(%(tenant)s, %(token)s, name, root) FROM given WHERE root IS NOT NULL;
