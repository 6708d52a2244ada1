-- name: of_session
SELECT field, encrypted FROM longhaul.credentials WHERE session = %(session)s;

-- name: page
SELECT session, field, encrypted FROM longhaul.credentials
WHERE (session, field) > (%(session)s, %(field)s) ORDER BY session, field LIMIT %(limit)s;

-- name: replace
-- A row that a reconnect has replaced meanwhile is left as it is.
UPDATE longhaul.credentials SET encrypted = %(new)s
WHERE session = %(session)s AND field = %(field)s AND encrypted = %(old)s;
