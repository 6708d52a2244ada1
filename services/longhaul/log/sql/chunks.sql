-- name: held
-- Those of the ids that are stored and sound, and the bytes that the tenant has stored.
SELECT ARRAY(SELECT id FROM unnest(%(ids)b::bytea[]) asked (id), LATERAL (
                 SELECT FROM longhaul.chunks c
                 WHERE (c.id, c.tenant) = (asked.id, %(tenant)s) AND NOT is_damaged LIMIT 1) c),
       coalesce((SELECT byte_size FROM longhaul.chunk_stores WHERE tenant = %(tenant)s), 0);

-- name: add
SELECT longhaul.add_saved(
    %(tenant)s, %(token)s, %(lease)s, %(sha256)s::text, %(byte_size)s::bigint,
    %(ids)b::bytea[], %(starts)b::integer[], %(lengths)b::integer[], %(families)b::bytea[],
    %(name)s::text, %(root)b::bytea);

-- name: drop_refused
SELECT longhaul.drop_refused(%(tenant)s, %(sha256)s::text);

-- name: find
SELECT (SELECT sha256 FROM longhaul.packs WHERE id = c.pack), asked.id, start, length
FROM unnest(%(ids)b::bytea[]) asked (id), LATERAL (
    SELECT pack, start, length FROM longhaul.chunks c
    WHERE (c.id, c.tenant) = (asked.id, %(tenant)s) LIMIT 1) c;

-- name: mark_damaged
-- And the rest of their packs, which no reader may have tried.
UPDATE longhaul.chunks SET is_damaged = true
FROM (SELECT longhaul.lock_chunks(%(tenant)s)) locked
WHERE NOT is_damaged AND pack = ANY (ARRAY(
    SELECT DISTINCT pack FROM longhaul.chunks
    WHERE tenant = %(tenant)s AND id = ANY (%(ids)b::bytea[])));
