-- name: reserve
-- No row means that it is another session's. Otherwise: whether this generation has named another
-- sandbox, and the leases of this one's workers.
INSERT INTO longhaul.sandboxes AS old (id, tenant, token, reserved_by)
VALUES (%(id)s, %(tenant)s, %(token)s, ARRAY[%(bootstrap)s::text])
ON CONFLICT (id) DO UPDATE
SET tenant = excluded.tenant, token = excluded.token,
    reserved_by = array_remove(old.reserved_by, %(bootstrap)s::text) || excluded.reserved_by
WHERE (old.tenant, old.token) = (excluded.tenant, excluded.token)
   OR (old.generation IS NULL AND old.reserved_by = '{}')
RETURNING
    EXISTS (SELECT FROM longhaul.sandboxes other
            WHERE other.tenant = %(tenant)s AND other.token = %(token)s
              AND other.generation = %(generation)s AND other.id <> %(id)s),
    ARRAY(SELECT lease.id FROM longhaul.leases lease WHERE lease.sandbox = %(id)s);

-- name: keep
UPDATE longhaul.sandboxes
SET generation = greatest(generation, %(generation)s),
    reserved_by = array_remove(reserved_by, %(bootstrap)s::text)
WHERE id = %(id)s AND tenant = %(tenant)s AND token = %(token)s;

-- name: release
UPDATE longhaul.sandboxes SET reserved_by = array_remove(reserved_by, %(bootstrap)s::text)
WHERE id = %(id)s AND tenant = %(tenant)s AND token = %(token)s;
