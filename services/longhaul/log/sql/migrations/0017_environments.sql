-- What a repository's `setup` made, for the tenant's other sessions, and who is making it. It is a
-- cache: nothing is lost with a row. Each result's chunks are held by 'environment:', under its key.
CREATE TABLE longhaul.environments (
    tenant text NOT NULL,
    key text NOT NULL,
    family text NOT NULL,
    used_at timestamptz NOT NULL DEFAULT now(),
    -- The result, as JSON, and its id.
    prepared text,
    prepared_id text,
    -- The token of the session that builds it, which counts while it reports and is on that lease.
    builder text,
    builder_lease text,
    building_until timestamptz,
    failures bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, key)
);

CREATE FUNCTION longhaul.claim_environment(
    of_tenant text, by_token text, on_lease text, of_key text, of_family text, rejected text,
    seconds integer, OUT result text, OUT is_builder boolean, OUT failed bigint
) LANGUAGE plpgsql AS $$
DECLARE
    e longhaul.environments;
BEGIN
    INSERT INTO longhaul.environments (tenant, key, family) VALUES (of_tenant, of_key, of_family)
    ON CONFLICT (tenant, key) DO UPDATE SET used_at = now() RETURNING * INTO e;
    failed := e.failures;
    result := CASE WHEN e.prepared_id IS DISTINCT FROM rejected THEN e.prepared END;
    is_builder := result IS NULL AND (
        e.builder IS NULL OR e.builder = by_token OR e.building_until < now() OR NOT EXISTS (
            SELECT FROM longhaul.sessions
            WHERE (tenant, token, lease) = (of_tenant, e.builder, e.builder_lease)));
    IF is_builder THEN
        UPDATE longhaul.environments
        SET builder = by_token, builder_lease = on_lease,
            building_until = now() + make_interval(secs => seconds)
        WHERE (tenant, key) = (of_tenant, of_key);
    END IF;
END $$;

-- Drops those that are unused, and all but the most recently used results of each family.
CREATE FUNCTION longhaul.trim_environments(of_tenant text, unused interval, kept integer)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    WITH ranked AS (
        SELECT key, row_number() OVER (PARTITION BY family ORDER BY used_at DESC) AS place
        FROM longhaul.environments WHERE tenant = of_tenant AND prepared IS NOT NULL
    ), dropped AS (
        DELETE FROM longhaul.environments WHERE tenant = of_tenant
        AND (used_at < now() - unused OR key IN (SELECT key FROM ranked WHERE place > kept))
        RETURNING key
    )
    DELETE FROM longhaul.holds
    WHERE (tenant, holder) = (of_tenant, 'environment:') AND name IN (SELECT key FROM dropped);
END $$;

CREATE FUNCTION longhaul.keep_environment(
    of_tenant text, of_key text, result_id text, result text, result_root bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    UPDATE longhaul.environments
    SET prepared = result, prepared_id = result_id, used_at = now(), builder = NULL
    WHERE (tenant, key) = (of_tenant, of_key);
    IF FOUND THEN
        PERFORM longhaul.hold(of_tenant, 'environment:', of_key, result_root);
    END IF;
END $$;
