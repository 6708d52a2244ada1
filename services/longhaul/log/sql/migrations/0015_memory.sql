-- The files that a tenant's sessions with one `memory.key` share.
CREATE TABLE longhaul.memory_files (
    tenant text NOT NULL,
    key text COLLATE "C" NOT NULL,
    path text COLLATE "C" NOT NULL,
    -- The path as a file system that ignores case takes it.
    folded text COLLATE "C" NOT NULL,
    sha256 text NOT NULL,
    content bytea NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, key, path)
);

-- The last of a session's merges of each file. A worker that restores a checkpoint from before a
-- merge learns here that the change in it has been made already.
CREATE TABLE longhaul.memory_merges (
    session bigint NOT NULL REFERENCES longhaul.sessions ON DELETE CASCADE,
    path text COLLATE "C" NOT NULL,
    -- It counts all of the session's merges.
    number bigint NOT NULL,
    PRIMARY KEY (session, path)
);

-- A compare-and-swap of one file, recorded as the session's merge of `source`. Null content deletes.
CREATE FUNCTION longhaul.write_memory(
    by_session bigint, on_lease text, of_key text, seen bigint, source text,
    target text, target_folded text, replaces text, new_content bytea,
    most_files integer, most_bytes bigint, OUT outcome text, OUT last_number bigint
) LANGUAGE plpgsql AS $$
DECLARE
    of_tenant text;
    others record;
BEGIN
    last_number := seen;
    -- The lock keeps a takeover waiting, so the next worker sees this merge or has fenced it.
    SELECT tenant INTO of_tenant FROM longhaul.sessions
    WHERE id = by_session AND lease = on_lease FOR SHARE;
    IF NOT FOUND THEN
        outcome := 'fenced';
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('longhaul.memory ' || of_tenant || ' ' || of_key, 0));

    SELECT count(*) AS files, coalesce(sum(length(content)), 0) AS bytes, bool_or(
               starts_with(folded || '/', target_folded || '/') OR starts_with(target_folded, folded || '/')
           ) AS is_taken
    INTO others FROM longhaul.memory_files WHERE (tenant, key) = (of_tenant, of_key) AND path <> target;
    outcome := CASE
        WHEN EXISTS (
            SELECT FROM longhaul.memory_merges WHERE (session, path) = (by_session, source) AND number > seen
        ) THEN 'repeat'
        WHEN replaces IS DISTINCT FROM (
            SELECT sha256 FROM longhaul.memory_files WHERE (tenant, key, path) = (of_tenant, of_key, target)
        ) THEN 'changed'
        WHEN new_content IS NULL THEN 'done'
        WHEN others.is_taken THEN 'taken'
        WHEN others.files >= most_files OR others.bytes + length(new_content) > most_bytes THEN 'full'
        ELSE 'done'
    END;
    IF outcome = 'done' THEN
        IF new_content IS NULL THEN
            DELETE FROM longhaul.memory_files WHERE (tenant, key, path) = (of_tenant, of_key, target);
        ELSE
            INSERT INTO longhaul.memory_files (tenant, key, path, folded, sha256, content)
            VALUES (of_tenant, of_key, target, target_folded, encode(sha256(new_content), 'hex'), new_content)
            ON CONFLICT (tenant, key, path) DO UPDATE
            SET sha256 = excluded.sha256, content = excluded.content, updated_at = now();
        END IF;
        INSERT INTO longhaul.memory_merges
        SELECT by_session, source, coalesce(max(number), 0) + 1
        FROM longhaul.memory_merges WHERE session = by_session
        ON CONFLICT (session, path) DO UPDATE SET number = excluded.number;
    END IF;
    IF outcome IN ('done', 'repeat') THEN
        outcome := 'done';
        SELECT max(number) INTO last_number FROM longhaul.memory_merges WHERE session = by_session;
    END IF;
END $$;
