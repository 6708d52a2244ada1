-- name: seen
INSERT INTO longhaul.edges (tenant, name) VALUES (%(tenant)s, %(edge)s)
ON CONFLICT (tenant, name) DO UPDATE SET seen_at = now()
RETURNING id;

-- name: list
SELECT name, seen_at, sessions, waiting,
       (SELECT count(*) FROM longhaul.edge_requests WHERE edge = e.id AND status = 'pending')
FROM longhaul.edges e, LATERAL (
    SELECT count(*) AS sessions, count(*) FILTER (WHERE open_requests <> '{}') AS waiting
    FROM longhaul.edge_sessions WHERE edge = e.id
) counts
WHERE tenant = %(tenant)s ORDER BY name LIMIT %(limit)s;

-- name: forget
DELETE FROM longhaul.edges WHERE tenant = %(tenant)s AND name = %(edge)s
RETURNING name, seen_at, 0, 0, 0;

-- name: gone
WITH requests AS (
    DELETE FROM longhaul.edge_requests WHERE edge = %(id)s AND token = ANY(%(tokens)s::text[])
)
DELETE FROM longhaul.edge_sessions WHERE edge = %(id)s AND token = ANY(%(tokens)s::text[]);

-- name: asked
-- An edge that was restored from a backup asks anew under an old id. No old answer carries over.
INSERT INTO longhaul.edge_requests AS old (edge, token, request, seq, asked_at, approval)
VALUES (%(id)s, %(token)s, %(request)s, %(seq)s, %(asked_at)s, %(approval)s)
ON CONFLICT (edge, token, request) DO UPDATE
SET seq = excluded.seq, asked_at = excluded.asked_at, approval = excluded.approval,
    decision = NULL, answer = NULL, status = 'open', detail = NULL
WHERE old.asked_at <> excluded.asked_at;

-- name: session
-- A report that was overtaken on its way changes nothing.
WITH taken AS (
    INSERT INTO longhaul.edge_sessions AS old
        (edge, token, created_at, head, state, labels, open_requests, summary)
    VALUES (%(id)s, %(token)s, %(created_at)s, %(head)s, %(state)s, %(labels)s::bytea[],
            %(open_requests)s::bytea[], %(summary)s)
    ON CONFLICT (edge, token) DO UPDATE
    SET created_at = excluded.created_at, head = excluded.head, state = excluded.state,
        labels = excluded.labels, open_requests = excluded.open_requests, summary = excluded.summary
    WHERE old.head <= excluded.head OR old.created_at <> excluded.created_at
    RETURNING edge, token, head, open_requests
)
DELETE FROM longhaul.edge_requests r USING taken
WHERE (r.edge, r.token) = (taken.edge, taken.token) AND status = 'open'
  AND seq <= head AND request <> ALL(open_requests);

-- name: verdict
UPDATE longhaul.edge_requests SET status = %(status)s, detail = %(detail)s
WHERE edge = %(id)s AND status = 'pending' AND decision = %(decision)s;

-- name: pending
SELECT decision, approval, answer FROM longhaul.edge_requests
WHERE edge = %(id)s AND status = 'pending' ORDER BY id LIMIT %(limit)s;

-- name: sessions
SELECT s.id, name, summary FROM longhaul.edges e JOIN longhaul.edge_sessions s ON s.edge = e.id
WHERE tenant = %(tenant)s AND name = coalesce(%(edge)s::text, name) AND s.id < %(cursor)s
  AND state = coalesce(%(state)s::text, state) AND labels @> %(labels)s::bytea[]
ORDER BY s.id DESC LIMIT %(limit)s;

-- name: requests
-- Those that wait; or the one that is named, whatever has become of it.
SELECT r.id, name, seen_at, approval, request = ANY(open_requests), status, answer, detail, decision
FROM longhaul.edges e
JOIN longhaul.edge_requests r ON r.edge = e.id
JOIN longhaul.edge_sessions s ON (s.edge, s.token) = (r.edge, r.token)
WHERE tenant = %(tenant)s AND name = coalesce(%(edge)s::text, name) AND r.id > %(cursor)s
  AND r.token = coalesce(%(token)s::text, r.token) AND labels @> %(labels)s::bytea[]
  AND coalesce(request = %(request)s::bytea, request = ANY(open_requests))
ORDER BY r.id LIMIT %(limit)s;

-- name: decide
-- The first answer wins, unless the edge refused it.
UPDATE longhaul.edge_requests
SET decision = %(decision)s, answer = %(answer)s, status = 'pending', detail = NULL
WHERE id = %(row)s AND asked_at = %(asked_at)s AND status IN ('open', 'refused')
  AND decision IS DISTINCT FROM %(decision)s;
