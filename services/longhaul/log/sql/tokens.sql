-- name: list
SELECT name, scopes, created_at, expires_at FROM longhaul.tokens
WHERE tenant = %(tenant)s AND (expires_at IS NULL OR expires_at > now())
  AND (%(sha256)s::text IS NULL OR sha256 = %(sha256)s)
ORDER BY name;

-- name: create
-- No row if another token that holds has the name.
INSERT INTO longhaul.tokens AS old (tenant, name, sha256, scopes, expires_at)
VALUES (%(tenant)s, %(name)s, %(sha256)s, %(scopes)s::text[], %(expires_at)s::text::timestamptz)
ON CONFLICT (tenant, name) DO UPDATE
SET sha256 = excluded.sha256, scopes = excluded.scopes, created_at = now(),
    expires_at = excluded.expires_at
WHERE old.sha256 = excluded.sha256 OR old.expires_at <= now()
RETURNING name, scopes, created_at, expires_at;

-- name: revoke
DELETE FROM longhaul.tokens WHERE tenant = %(tenant)s AND name = %(name)s
RETURNING name, scopes, created_at, expires_at;
