-- name: shared
-- What a group has spent, and its tenant on a day and in that day's month.
SELECT scope, coalesce(sum(tokens), 0), coalesce(sum(usd), 0), coalesce(sum(steps), 0),
       coalesce(sum(milliseconds), 0)
FROM (VALUES ('group', %(group)s::text, %(group)s::text),
             ('day', %(day)s::text, %(day)s::text),
             ('month', left(%(day)s::text, 8) || '01', left(%(day)s::text, 8) || '31')
     ) AS asked (scope, first, last)
LEFT JOIN longhaul.purses ON tenant = %(tenant)s AND purse BETWEEN first AND last
GROUP BY scope;

-- name: of_session
-- No row if the session has moved on from `head`, or has yet to be counted.
SELECT ARRAY(SELECT to_json(u) FROM longhaul.usage u WHERE session = s.id)
FROM longhaul.sessions s
WHERE id = %(id)s AND head = %(head)s
  AND NOT EXISTS (SELECT FROM longhaul.uncounted WHERE session = s.id);

-- name: sum_again
SELECT longhaul.sum_purses_again();
