-- name: waiting
SELECT id, head, acked_event_seq, lease, snapshot FROM longhaul.sessions s
WHERE tenant = %(tenant)s AND state = 'waiting' AND id BETWEEN %(first)s AND %(last)s
  AND (%(labels)s::bytea IS NULL
       OR (SELECT hashes FROM longhaul.labels WHERE session = s.id)
          @> (SELECT longhaul.label_hashes(%(labels)s, '{}')))
ORDER BY id LIMIT %(limit)s;

-- name: usage
-- The total if it is wanted, which has no key; and then the groups past the key `after`, until they
-- have passed `bytes`. Each has the binding of one of its sessions, and how many were found.
-- A key begins with the session, so a page by session sums only the sessions that it may show: the
-- cursor's own, `limit` more, and one that tells whether there is another page.
WITH matching AS NOT MATERIALIZED (
    -- The branch is chosen from outside: a WHERE within the first would hide its index's order.
    SELECT * FROM (
        SELECT false AS labelled, * FROM longhaul.usage
        UNION ALL
        SELECT true, u.* FROM (
            SELECT session AS id FROM longhaul.labels
            WHERE hashes @> (SELECT longhaul.label_hashes(%(labels)s, '{}'))
              AND session BETWEEN %(first)s AND %(last)s
        ) l CROSS JOIN LATERAL (SELECT * FROM longhaul.usage WHERE session = id OFFSET 0) u
    ) u
    WHERE labelled = (%(labels)s::bytea IS NOT NULL) AND tenant = %(tenant)s
      AND day BETWEEN %(since)s AND %(until)s AND session BETWEEN %(first)s AND %(last)s
), shown AS (
    SELECT DISTINCT session FROM matching WHERE %(by_session)s
    ORDER BY session LIMIT %(limit)s::integer + 2
), names AS MATERIALIZED (
    SELECT substring(hash FOR 8) FROM unnest(longhaul.label_hashes(%(names)s, '{}')) hash
), keyed AS (
    SELECT *, int8send(CASE WHEN %(by_session)s THEN session ELSE 0 END)
        || CASE WHEN %(by_day)s THEN int4send(day - date '0001-01-01') ELSE '' END
        || CASE WHEN %(by_model)s THEN convert_to(model, 'UTF8') || '\x00'::bytea ELSE '' END
        || CASE WHEN %(names)s::bytea IS NULL THEN '' ELSE (
               SELECT coalesce(string_agg(hash, '' ORDER BY hash), '')
               FROM longhaul.labels l, unnest(hashes) hash
               WHERE l.session = m.session AND substring(hash FOR 8) IN (TABLE names)
           ) END AS key
    FROM matching m
    WHERE %(grouped)s AND session <= coalesce((SELECT max(session) FROM shown), %(last)s)
), groups AS (
    SELECT key, min(session) AS session, min(day) AS day, min(model) AS model,
           ARRAY[sum(input_tokens), sum(output_tokens), sum(unpriced_tokens), sum(usd), sum(steps),
                 sum(milliseconds)] AS sums
    FROM keyed GROUP BY key HAVING key > %(after)s ORDER BY key LIMIT %(limit)s::integer + 1
), page AS (
    SELECT *, count(*) OVER () AS found,
           sum(octet_length(frame)) OVER (ORDER BY key) - octet_length(frame) AS bytes_so_far
    FROM groups g LEFT JOIN LATERAL (
        SELECT frame FROM longhaul.events
        WHERE %(with_binding)s AND session = g.session AND seq = 1 LIMIT 1
    ) binding ON true
)
SELECT key, day, model, session, frame, found, sums FROM page WHERE coalesce(bytes_so_far, 0) < %(bytes)s
UNION ALL
SELECT NULL, NULL, NULL, NULL, NULL, 0,
       ARRAY[sum(input_tokens), sum(output_tokens), sum(unpriced_tokens), sum(usd), sum(steps),
             sum(milliseconds)]
FROM matching HAVING %(with_total)s
ORDER BY key NULLS FIRST;

-- name: uncounted
SELECT count(*) FROM longhaul.uncounted JOIN longhaul.sessions ON id = session
WHERE tenant = %(tenant)s AND session BETWEEN %(first)s AND %(last)s;
