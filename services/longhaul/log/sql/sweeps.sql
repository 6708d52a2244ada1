-- name: due
-- The tenants that may have something to free, and whether each is near its quota. Every test reads
-- the start of an index, so a tenant with nothing to free costs the same whatever it has.
SELECT tenant, is_short FROM (
    SELECT tenant, byte_size > mark IS true AS is_short
    FROM unnest(%(tenants)s::text[], %(marks)s::bigint[]) served (tenant, mark)
    JOIN longhaul.chunk_stores USING (tenant)
) t
WHERE (SELECT true FROM longhaul.loose_chunks WHERE tenant = t.tenant LIMIT 1)
   OR (SELECT true FROM longhaul.holds WHERE tenant = t.tenant AND is_pending LIMIT 1)
   OR (SELECT true FROM longhaul.packs WHERE tenant = t.tenant AND has_waste LIMIT 1)
   OR (SELECT is_short OR min(added_at) < now() - make_interval(secs => %(grace)s::float8)
       FROM longhaul.packs WHERE tenant = t.tenant AND NOT is_examined)
   OR (SELECT true FROM longhaul.dropped_packs
       WHERE tenant = t.tenant AND stage IN ('reserved', 'dropped') LIMIT 1)
   OR (SELECT min(since) < now() - interval '1 day' FROM longhaul.dropped_packs
       WHERE tenant = t.tenant AND stage = 'removed');

-- name: judge_forks
-- Once no binder is making its fork, a pending hold stays only if a binding names it.
WITH judged AS MATERIALIZED (
    SELECT holder, name, EXISTS (
        SELECT FROM longhaul.sessions s JOIN longhaul.events ON session = s.id AND seq = 1
        WHERE (s.tenant, s.token) = (h.tenant, h.holder)
          AND position(convert_to(h.name, 'UTF8') IN frame) > 0) AS is_bound
    FROM longhaul.holds h WHERE tenant = %(tenant)s AND is_pending AND NOT EXISTS (
        SELECT FROM longhaul.forkings f
        WHERE (f.tenant, f.token) = (h.tenant, h.holder) AND expires_at > now())
    FOR UPDATE OF h SKIP LOCKED
), kept AS (
    UPDATE longhaul.holds h SET is_pending = false FROM judged
    WHERE (h.tenant, h.holder, h.name) = (%(tenant)s, judged.holder, judged.name) AND is_bound
)
DELETE FROM longhaul.holds h USING judged
WHERE (h.tenant, h.holder, h.name) = (%(tenant)s, judged.holder, judged.name) AND NOT is_bound;

-- name: old_packs
SELECT id FROM longhaul.packs
WHERE tenant = %(tenant)s AND NOT is_examined
  AND added_at < now() - make_interval(secs => %(grace)s::float8)
ORDER BY added_at LIMIT %(limit)s;

-- name: packs_of_ended_saves
-- A session's saves come one at a time, so one is over once it or a later one has made a hold.
WITH unexamined AS MATERIALIZED (
    SELECT id, uploader, added_at FROM longhaul.packs WHERE tenant = %(tenant)s AND NOT is_examined
), uploaders AS MATERIALIZED (
    SELECT uploader, max(added_at) < now() - interval '5 minutes' AS is_silent,
           (SELECT max(held_at) FROM longhaul.holds WHERE (tenant, holder) = (%(tenant)s, uploader))
    FROM unexamined GROUP BY uploader
)
SELECT id FROM unexamined JOIN uploaders USING (uploader)
WHERE is_silent OR added_at <= max LIMIT %(limit)s;

-- name: examine
SELECT longhaul.examine_packs(%(tenant)s, %(packs)s::bigint[]);

-- name: release_uploads
SELECT longhaul.release_uploads(%(tenant)s, %(token)s);

-- name: release_holds
DELETE FROM longhaul.holds WHERE tenant = %(tenant)s AND holder = %(token)s;

-- name: free
SELECT longhaul.free_chunks(%(tenant)s, %(limit)s::integer);

-- name: waste
-- Packs that have some, each with the bytes of its chunks.
SELECT id, sha256, uploader, (SELECT coalesce(sum(length), 0) FROM longhaul.chunks WHERE pack = p.id)
FROM longhaul.packs p WHERE tenant = %(tenant)s AND has_waste ORDER BY id LIMIT %(limit)s;

-- name: chunks
SELECT id, start, length FROM longhaul.chunks WHERE pack = %(pack)s ORDER BY start;

-- name: keep_waste
UPDATE longhaul.packs SET has_waste = false
FROM (SELECT longhaul.lock_chunks(%(tenant)s)) locked WHERE id = ANY (%(packs)s::bigint[]);

-- name: reserve
INSERT INTO longhaul.dropped_packs VALUES (%(tenant)s, %(sha256)s, 'reserved');

-- name: replace
SELECT longhaul.replace_packs(
    %(tenant)s, %(packs)s::bigint[], %(sha256)s::text, %(byte_size)s::bigint,
    %(ids)b::bytea[], %(starts)b::integer[], %(unsound)b::boolean[]);

-- name: tidy
-- A pack that has been reserved for this long was a crashed journal's.
WITH forgotten AS (
    DELETE FROM longhaul.dropped_packs
    WHERE tenant = %(tenant)s AND stage = 'removed' AND since < now() - interval '1 day'
)
UPDATE longhaul.dropped_packs SET stage = 'dropped'
WHERE tenant = %(tenant)s AND stage = 'reserved' AND since < now() - interval '10 minutes';

-- name: dropped
SELECT sha256 FROM longhaul.dropped_packs WHERE tenant = %(tenant)s AND stage = 'dropped'
LIMIT %(limit)s;

-- name: removed
UPDATE longhaul.dropped_packs SET stage = 'removed', since = now()
WHERE tenant = %(tenant)s AND sha256 = ANY (%(hashes)s::text[]);
