-- name: claim
SELECT longhaul.claim_environment(
    %(tenant)s, %(token)s, %(lease)s, %(key)s, %(family)s, %(rejected)s::text, %(seconds)s::integer);

-- name: renew
UPDATE longhaul.environments
SET building_until = now() + make_interval(secs => %(seconds)s), used_at = now()
WHERE (tenant, key, builder) = (%(tenant)s, %(key)s, %(token)s);

-- name: release
UPDATE longhaul.environments SET builder = NULL, failures = failures + %(failures)s
WHERE (tenant, key, builder) = (%(tenant)s, %(key)s, %(token)s);

-- name: keep
SELECT longhaul.keep_environment(%(tenant)s, %(key)s, %(id)s, %(prepared)s, %(root)b::bytea);

-- name: expire
-- It takes the locks only of tenants that have one to drop, and in one order.
SELECT longhaul.trim_environments(tenant, interval '7 days', 8) FROM (
    SELECT DISTINCT tenant FROM longhaul.environments GROUP BY tenant, family
    HAVING min(used_at) < now() - interval '7 days' OR count(prepared) > 8 ORDER BY 1
) due;

-- name: drop_least_used
WITH dropped AS (
    DELETE FROM longhaul.environments WHERE tenant = %(tenant)s AND key = (
        SELECT key FROM longhaul.environments WHERE tenant = %(tenant)s AND prepared IS NOT NULL
        ORDER BY used_at LIMIT 1)
    RETURNING key
)
DELETE FROM longhaul.holds
WHERE (tenant, holder) = (%(tenant)s, 'environment:') AND name IN (SELECT key FROM dropped);
