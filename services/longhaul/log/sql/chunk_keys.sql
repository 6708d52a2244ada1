-- name: of_tenant
SELECT number, encrypted FROM longhaul.chunk_keys WHERE tenant = %(tenant)s ORDER BY number, id;

-- name: add
INSERT INTO longhaul.chunk_keys (tenant, id, number, encrypted)
VALUES (%(tenant)s, %(id)s, %(number)s, %(encrypted)s) ON CONFLICT DO NOTHING;

-- name: page
SELECT tenant, id, encrypted FROM longhaul.chunk_keys
WHERE (tenant, id) > (%(tenant)s, %(id)s) ORDER BY tenant, id LIMIT %(limit)s;

-- name: replace
UPDATE longhaul.chunk_keys SET encrypted = %(new)s
WHERE tenant = %(tenant)s AND id = %(id)s AND encrypted = %(old)s;
