-- The index of checkpoints' chunks. Each tenant has its own: nothing here is shared between two.

-- Whatever changes a tenant's packs, chunks or holds locks this row first. So a save and a
-- collection never interleave, and no two saves deadlock on the chunks that they share.
CREATE TABLE longhaul.chunk_stores (
    tenant text PRIMARY KEY,
    -- Of all its packs.
    byte_size bigint NOT NULL DEFAULT 0
);

CREATE TABLE longhaul.packs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    sha256 text NOT NULL,
    byte_size bigint NOT NULL,
    -- The token of the session that uploaded it, if one did.
    uploader text,
    added_at timestamptz NOT NULL DEFAULT now(),
    -- Some of its bytes are no longer any chunk's, so it is due to be written again without them.
    has_waste boolean NOT NULL DEFAULT false,
    UNIQUE (sha256, tenant)
);
CREATE INDEX packs_by_uploader ON longhaul.packs (tenant, uploader);
CREATE INDEX packs_with_waste ON longhaul.packs (tenant, id) WHERE has_waste;

-- A chunk is here only if all its children are. One with no parent and no hold is garbage, or part
-- of a save that is under way.
CREATE TABLE longhaul.chunks (
    pack bigint NOT NULL,
    start integer NOT NULL,
    length integer NOT NULL,
    -- How many chunks have it among their `children`.
    parents integer NOT NULL DEFAULT 0 CHECK (parents >= 0),
    -- It could not be read, so the next save that has its content uploads it again.
    is_damaged boolean NOT NULL DEFAULT false,
    tenant text NOT NULL,
    id bytea NOT NULL,
    -- Distinct ids, end to end.
    children bytea,
    PRIMARY KEY (id, tenant)
) WITH (fillfactor = 90);
ALTER TABLE longhaul.chunks ALTER children SET STORAGE EXTERNAL;
CREATE INDEX chunks_by_pack ON longhaul.chunks (pack);

-- What keeps chunks. `holder` is a session's token, or a name with a colon, which no token has.
CREATE TABLE longhaul.holds (
    tenant text NOT NULL,
    holder text NOT NULL,
    -- For a session, the SHA-256 of a checkpoint's manifest.
    name text NOT NULL,
    -- Null once the checkpoint has been thinned.
    root bytea,
    held_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, holder, name)
);
CREATE INDEX holds_by_root ON longhaul.holds (root);

-- The keys of the chunks that are encrypted, themselves encrypted under `secret_keys`.
CREATE TABLE longhaul.chunk_keys (
    tenant text NOT NULL,
    id text NOT NULL,
    -- Saves use the lowest that can be opened. One that an import brought has none.
    number integer,
    encrypted text NOT NULL,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, number)
);

CREATE FUNCTION longhaul.ids_in(children bytea) RETURNS SETOF bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT substring(children FROM at FOR 32) FROM generate_series(1, length(children), 32) at
$$;

CREATE FUNCTION longhaul.lock_chunks(of_tenant text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM longhaul.chunk_stores WHERE tenant = of_tenant FOR UPDATE;
    IF NOT FOUND THEN
        INSERT INTO longhaul.chunk_stores (tenant) VALUES (of_tenant) ON CONFLICT DO NOTHING;
        PERFORM FROM longhaul.chunk_stores WHERE tenant = of_tenant FOR UPDATE;
    END IF;
END $$;

-- Raises LH002 if a child is missing. The tables grow faster than their statistics, so the
-- planner is left nothing but lookups by key.
CREATE FUNCTION longhaul.add_pack(
    of_tenant text, by_token text, pack_sha256 text, pack_bytes bigint,
    ids bytea[], starts integer[], lengths integer[], families bytea[]
) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    new_pack bigint;
    added bigint;
    adopted bytea[];
    counts bigint[];
    counted bigint;
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    INSERT INTO longhaul.packs (tenant, sha256, byte_size, uploader)
    VALUES (of_tenant, pack_sha256, pack_bytes, by_token)
    ON CONFLICT DO NOTHING RETURNING id INTO new_pack;
    IF new_pack IS NULL THEN
        RETURN;
    END IF;
    UPDATE longhaul.chunk_stores SET byte_size = byte_size + pack_bytes WHERE tenant = of_tenant;

    WITH inserted AS (
        INSERT INTO longhaul.chunks (tenant, id, pack, start, length, children)
        SELECT of_tenant, id, new_pack, start, length, children
        FROM unnest(ids, starts, lengths, families) given (id, start, length, children)
        ON CONFLICT DO NOTHING RETURNING children
    )
    SELECT (SELECT count(*) FROM inserted), array_agg(child), array_agg(count)
    INTO added, adopted, counts
    FROM (SELECT child, count(*) FROM inserted, longhaul.ids_in(children) child GROUP BY 1) each;

    UPDATE longhaul.chunks c SET parents = parents + given.count
    FROM unnest(adopted, counts) given (id, count) WHERE (c.id, c.tenant) = (given.id, of_tenant);
    GET DIAGNOSTICS counted = ROW_COUNT;
    IF counted <> coalesce(cardinality(adopted), 0) THEN
        RAISE EXCEPTION 'a chunk names one that is missing' USING ERRCODE = 'LH002';
    END IF;

    IF added < cardinality(ids) THEN
        WITH damaged AS (
            SELECT given.*, c.pack FROM unnest(ids, starts, lengths) given (id, start, length)
            JOIN longhaul.chunks c ON (c.id, c.tenant) = (given.id, of_tenant) WHERE is_damaged
        ), mended AS (
            UPDATE longhaul.chunks c
            SET pack = new_pack, start = damaged.start, length = damaged.length, is_damaged = false
            FROM damaged WHERE (c.id, c.tenant) = (damaged.id, of_tenant)
        )
        UPDATE longhaul.packs SET has_waste = true
        WHERE id = ANY (ARRAY(SELECT pack FROM damaged) || new_pack);
    END IF;
END $$;

-- Raises LH002 if the root is missing.
CREATE FUNCTION longhaul.hold(of_tenant text, by_holder text, hold_name text, hold_root bytea)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    IF NOT EXISTS (SELECT FROM longhaul.chunks WHERE (id, tenant) = (hold_root, of_tenant)) THEN
        RAISE EXCEPTION 'the chunk to hold is missing' USING ERRCODE = 'LH002';
    END IF;
    INSERT INTO longhaul.holds (tenant, holder, name, root)
    VALUES (of_tenant, by_holder, hold_name, hold_root)
    ON CONFLICT (tenant, holder, name) DO UPDATE SET root = excluded.root, held_at = now();
END $$;

-- A worker's pack and hold, in one commit. False if the session is not on that lease.
CREATE FUNCTION longhaul.add_saved(
    of_tenant text, by_token text, on_lease text, pack_sha256 text, pack_bytes bigint,
    ids bytea[], starts integer[], lengths integer[], families bytea[], hold_name text, root bytea
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- First, so that a deletion's erasure either finds this hold or has fenced it.
    PERFORM longhaul.lock_chunks(of_tenant);
    IF NOT EXISTS (
        SELECT FROM longhaul.sessions WHERE (tenant, token, lease) = (of_tenant, by_token, on_lease)
    ) THEN
        RETURN false;
    END IF;
    IF pack_sha256 IS NOT NULL THEN
        PERFORM longhaul.add_pack(
            of_tenant, by_token, pack_sha256, pack_bytes, ids, starts, lengths, families);
    END IF;
    IF root IS NOT NULL THEN
        PERFORM longhaul.hold(of_tenant, by_token, hold_name, root);
    END IF;
    RETURN true;
END $$;
