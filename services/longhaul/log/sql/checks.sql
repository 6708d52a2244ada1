-- name: tenants
SELECT tenant FROM longhaul.chunk_stores ORDER BY 1;

-- name: packs
SELECT id, sha256 FROM longhaul.packs WHERE tenant = %(tenant)s AND id > %(after)s
ORDER BY id LIMIT %(limit)s;

-- name: counts
-- How many chunks have the wrong number of parents, and whether the bytes add up.
SELECT (SELECT count(*) FROM longhaul.miscounted(%(tenant)s)),
       byte_size = (SELECT coalesce(sum(byte_size), 0) FROM longhaul.packs WHERE tenant = %(tenant)s)
FROM longhaul.chunk_stores WHERE tenant = %(tenant)s;

-- name: recount
SELECT longhaul.recount_chunks(%(tenant)s);

-- name: broken_roots
SELECT * FROM longhaul.broken_roots(%(tenant)s, %(ids)b::bytea[]);

-- name: hold
-- Its root, which is null if it has been thinned, and whether the index has that.
SELECT root, EXISTS (SELECT FROM longhaul.chunks c WHERE (c.id, c.tenant) = (root, h.tenant))
FROM longhaul.holds h WHERE (tenant, holder, name) = (%(tenant)s, %(token)s, %(name)s);
