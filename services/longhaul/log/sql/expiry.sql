-- name: due
SELECT tenant, token FROM longhaul.sessions
WHERE expires_at_ms <= %(now_ms)s AND tenant = ANY (%(tenants)s)
ORDER BY expires_at_ms LIMIT %(limit)s;
