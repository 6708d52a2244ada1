-- name: tenants
SELECT tenant FROM longhaul.chunk_stores ORDER BY 1;

-- name: packs
SELECT id, sha256 FROM longhaul.packs WHERE tenant = %(tenant)s AND id > %(after)s
ORDER BY id LIMIT %(limit)s;

-- name: has_pack
SELECT true FROM longhaul.packs WHERE id = %(pack)s;

-- name: counts
-- How many chunks have the wrong number of parents, and whether the bytes add up.
SELECT (SELECT count(*) FROM longhaul.miscounted(%(tenant)s)),
       byte_size = (SELECT coalesce(sum(byte_size), 0) FROM longhaul.packs WHERE tenant = %(tenant)s)
FROM longhaul.chunk_stores WHERE tenant = %(tenant)s;

-- name: recount
SELECT longhaul.recount_chunks(%(tenant)s);

-- name: broken_roots
-- The held chunks that have a missing or damaged one below them, given the packs that are bad.
WITH RECURSIVE own AS NOT MATERIALIZED (
    SELECT * FROM longhaul.chunks WHERE tenant = %(tenant)s
), edges AS MATERIALIZED (
    SELECT id AS parent, child FROM own, longhaul.ids_in(children) child
), broken (id) AS (
    SELECT id FROM own
    WHERE is_damaged AND NOT is_locked OR pack = ANY (%(packs)s::bigint[])
       OR NOT EXISTS (SELECT FROM longhaul.packs p WHERE p.id = pack)
    UNION
    SELECT parent FROM edges WHERE NOT EXISTS (SELECT FROM own WHERE id = child)
    UNION
    SELECT parent FROM edges JOIN broken ON child = broken.id
)
SELECT DISTINCT root FROM longhaul.holds JOIN broken ON root = id WHERE tenant = %(tenant)s;

-- name: hold
-- Its root, which is null if it has been thinned, and whether the index has that.
SELECT root, EXISTS (SELECT FROM longhaul.chunks c WHERE (c.id, c.tenant) = (root, h.tenant))
FROM longhaul.holds h WHERE (tenant, holder, name) = (%(tenant)s, %(token)s, %(name)s);
