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
    -- It has been searched for chunks that no save came to name. Once is enough: from then on, a
    -- chunk becomes garbage only by losing a parent or a hold.
    is_examined boolean NOT NULL DEFAULT false,
    UNIQUE (sha256, tenant)
);
CREATE INDEX packs_by_uploader ON longhaul.packs (tenant, uploader);
CREATE INDEX packs_with_waste ON longhaul.packs (tenant, id) WHERE has_waste;
CREATE INDEX packs_unexamined ON longhaul.packs (tenant, added_at) WHERE NOT is_examined;

-- Packs that are not in `packs`, so that no crash leaves one in the store. One is `reserved` while
-- it is written to replace others. One that is `removed` is remembered for a day, so that a late
-- repeat of its entry cannot bring it back.
CREATE TABLE longhaul.dropped_packs (
    tenant text NOT NULL,
    sha256 text NOT NULL,
    stage text NOT NULL CHECK (stage IN ('reserved', 'dropped', 'removed')),
    since timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sha256, tenant)
);
CREATE INDEX dropped_packs_by_stage ON longhaul.dropped_packs (tenant, stage, since);

-- A chunk is here only if all its children are. One with no parent and no hold is garbage, or part
-- of a save that is under way.
CREATE TABLE longhaul.chunks (
    pack bigint NOT NULL,
    start integer NOT NULL,
    length integer NOT NULL,
    -- How many chunks have it among their `children`.
    parents integer NOT NULL DEFAULT 0 CHECK (parents >= 0),
    -- It may not be readable, so the next save that has its content uploads it again.
    is_damaged boolean NOT NULL DEFAULT false,
    -- It was copied from a damaged or missing pack, which its own pack's hash does not show.
    is_lost boolean NOT NULL DEFAULT false,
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
    -- It was made for a fork, which may never be bound.
    is_pending boolean NOT NULL DEFAULT false,
    -- Thinning has looked at its session since it became old enough.
    is_reviewed boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, holder, name)
);
CREATE INDEX holds_by_root ON longhaul.holds (root);
CREATE INDEX holds_pending ON longhaul.holds (tenant) WHERE is_pending;
CREATE INDEX holds_unreviewed ON longhaul.holds (tenant, held_at) WHERE NOT is_reviewed;

-- Chunks that may have become garbage. It has no key, so that a hold can be deleted without the
-- tenant's lock: its row here is always a new one, which no step under way has taken.
CREATE TABLE longhaul.loose_chunks (
    tenant text NOT NULL,
    id bytea NOT NULL
);
CREATE INDEX loose_chunks_by_tenant ON longhaul.loose_chunks (tenant);

CREATE FUNCTION longhaul.loosen_root() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.root IS DISTINCT FROM NEW.root THEN
        INSERT INTO longhaul.loose_chunks VALUES (OLD.tenant, OLD.root);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER holds_let_go AFTER DELETE OR UPDATE OF root ON longhaul.holds
    FOR EACH ROW WHEN (OLD.root IS NOT NULL) EXECUTE FUNCTION longhaul.loosen_root();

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

-- The chunks whose `parents` is wrong, with what it should be. It reads all of the tenant's.
CREATE FUNCTION longhaul.miscounted(of_tenant text) RETURNS TABLE (id bytea, parents bigint)
LANGUAGE sql STABLE SET enable_nestloop = off SET jit = off AS $$
    SELECT c.id, coalesce(named.count, 0) FROM longhaul.chunks c LEFT JOIN (
        SELECT child, count(*) FROM longhaul.chunks, longhaul.ids_in(children) child
        WHERE tenant = of_tenant GROUP BY 1
    ) named ON child = c.id
    WHERE tenant = of_tenant AND c.parents <> coalesce(named.count, 0)
$$;

-- The held chunks that have a missing one below them, or one of these. It reads all of the tenant's.
CREATE FUNCTION longhaul.broken_roots(of_tenant text, bad bytea[]) RETURNS SETOF bytea
LANGUAGE sql STABLE SET enable_nestloop = off SET jit = off AS $$
    WITH RECURSIVE own AS NOT MATERIALIZED (
        SELECT * FROM longhaul.chunks WHERE tenant = of_tenant
    ), edges AS MATERIALIZED (
        SELECT id AS parent, child FROM own, longhaul.ids_in(children) child
    ), broken (id) AS (
        SELECT unnest(bad)
        UNION
        SELECT own.id FROM own LEFT JOIN longhaul.packs p ON p.id = pack WHERE is_lost OR p.id IS NULL
        UNION
        SELECT parent FROM edges WHERE NOT EXISTS (SELECT FROM own WHERE id = child)
        UNION
        SELECT parent FROM edges JOIN broken ON child = broken.id
    )
    SELECT DISTINCT root FROM longhaul.holds JOIN broken ON root = id WHERE tenant = of_tenant
$$;

CREATE FUNCTION longhaul.lock_chunks(of_tenant text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM longhaul.chunk_stores WHERE tenant = of_tenant FOR UPDATE;
    IF NOT FOUND THEN
        INSERT INTO longhaul.chunk_stores (tenant) VALUES (of_tenant) ON CONFLICT DO NOTHING;
        PERFORM FROM longhaul.chunk_stores WHERE tenant = of_tenant FOR UPDATE;
    END IF;
END $$;

-- Each child in these families gains a parent, or with -1 loses one. Raises LH002 if one that is to
-- gain is missing. The tables grow faster than their statistics, and given a join, the planner may
-- read all of a tenant's chunks for each. So here and below, each is looked up by itself.
CREATE FUNCTION longhaul.add_parents(of_tenant text, families bytea[], change integer) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    alike record;
BEGIN
    FOR alike IN
        SELECT count, array_agg(place) AS places, bool_or(place IS NULL) AS is_lacking FROM (
            SELECT count(*), (SELECT ctid FROM longhaul.chunks
                              WHERE (id, tenant) = (child, of_tenant)) AS place
            FROM unnest(families) family, longhaul.ids_in(family) child GROUP BY child OFFSET 0
        ) given GROUP BY count
    LOOP
        IF change > 0 AND alike.is_lacking THEN
            RAISE EXCEPTION 'a chunk names one that is missing' USING ERRCODE = 'LH002';
        END IF;
        WITH counted AS (
            UPDATE longhaul.chunks SET parents = parents + change * alike.count
            WHERE ctid = ANY (alike.places) RETURNING id, parents
        )
        INSERT INTO longhaul.loose_chunks SELECT of_tenant, id FROM counted WHERE parents = 0;
    END LOOP;
END $$;

-- Raises LH002 if a child is missing. Only an import has chunks that are unsound, or lost.
CREATE FUNCTION longhaul.add_pack(
    of_tenant text, by_token text, pack_sha256 text, pack_bytes bigint,
    ids bytea[], starts integer[], lengths integer[], families bytea[],
    unsound boolean[] DEFAULT NULL, lost boolean[] DEFAULT NULL
) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    new_pack bigint;
    added bigint;
    adopted bytea[];
    mended record;
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    INSERT INTO longhaul.packs (tenant, sha256, byte_size, uploader)
    SELECT of_tenant, pack_sha256, pack_bytes, by_token WHERE NOT EXISTS (
        SELECT FROM longhaul.dropped_packs WHERE (sha256, tenant) = (pack_sha256, of_tenant))
    ON CONFLICT DO NOTHING RETURNING id INTO new_pack;
    IF new_pack IS NULL THEN
        RETURN;
    END IF;
    UPDATE longhaul.chunk_stores SET byte_size = byte_size + pack_bytes WHERE tenant = of_tenant;

    WITH inserted AS (
        INSERT INTO longhaul.chunks (
            tenant, id, pack, start, length, children, is_damaged, is_lost)
        SELECT of_tenant, id, new_pack, start, length, children, is_unsound IS true, is_lost IS true
        FROM unnest(ids, starts, lengths, families, unsound, lost)
            given (id, start, length, children, is_unsound, is_lost)
        ON CONFLICT DO NOTHING RETURNING children
    )
    SELECT count(*), array_agg(children) FILTER (WHERE children <> '') INTO added, adopted
    FROM inserted;
    PERFORM longhaul.add_parents(of_tenant, adopted, 1);

    IF added < cardinality(ids) THEN
        UPDATE longhaul.packs SET has_waste = true WHERE id = new_pack;
        FOR mended IN
            SELECT given.*, c.pack, c.children AS old_children
            FROM unnest(ids, starts, lengths, families, unsound)
                given (id, start, length, children, is_unsound),
            LATERAL (SELECT pack, children FROM longhaul.chunks
                     WHERE (id, tenant) = (given.id, of_tenant) AND is_damaged LIMIT 1) c
            WHERE is_unsound IS NOT true
        LOOP
            -- An import may have told any tale of a chunk that it could not check.
            IF mended.children IS DISTINCT FROM mended.old_children THEN
                PERFORM longhaul.add_parents(of_tenant, ARRAY[mended.children], 1);
                PERFORM longhaul.add_parents(of_tenant, ARRAY[mended.old_children], -1);
            END IF;
            UPDATE longhaul.chunks
            SET (pack, start, length, children, is_damaged, is_lost) =
                (new_pack, mended.start, mended.length, mended.children, false, false)
            WHERE (id, tenant) = (mended.id, of_tenant);
            UPDATE longhaul.packs SET has_waste = true WHERE id = mended.pack AND NOT has_waste;
        END LOOP;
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
    ON CONFLICT (tenant, holder, name) DO UPDATE
    SET root = excluded.root, held_at = now(), is_pending = false, is_reviewed = false;
END $$;

-- For a pack that was uploaded and could not be entered. It does not wait for the payload collector,
-- since its session may be deleted long before that.
CREATE FUNCTION longhaul.drop_refused(of_tenant text, pack_sha256 text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    INSERT INTO longhaul.dropped_packs SELECT of_tenant, pack_sha256, 'dropped'
    WHERE pack_sha256 IS NOT NULL AND NOT EXISTS (
        SELECT FROM longhaul.packs WHERE (sha256, tenant) = (pack_sha256, of_tenant))
    ON CONFLICT DO NOTHING;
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
        PERFORM longhaul.drop_refused(of_tenant, pack_sha256);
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

-- Has `free_chunks` look at those chunks of these packs that nothing names.
CREATE FUNCTION longhaul.examine_packs(of_tenant text, pack_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    UPDATE longhaul.packs SET is_examined = true WHERE id = ANY (pack_ids);
    INSERT INTO longhaul.loose_chunks
    SELECT tenant, id FROM longhaul.chunks WHERE pack = ANY (pack_ids) AND parents = 0;
END $$;

-- Lets go of what a session's unfinished saves have uploaded, and forgets whose its packs were.
CREATE FUNCTION longhaul.release_uploads(of_tenant text, by_token text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    PERFORM longhaul.examine_packs(of_tenant, ARRAY(
        SELECT id FROM longhaul.packs
        WHERE (tenant, uploader) = (of_tenant, by_token) AND NOT is_examined));
    UPDATE longhaul.packs SET uploader = NULL WHERE (tenant, uploader) = (of_tenant, by_token);
END $$;

-- One step of the cascade. Gives whether there was anything to look at.
CREATE FUNCTION longhaul.free_chunks(of_tenant text, most integer) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    taken bytea[];
    pack_ids bigint[];
    families bytea[];
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    WITH loose AS (
        DELETE FROM longhaul.loose_chunks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM longhaul.loose_chunks WHERE tenant = of_tenant LIMIT most))
        RETURNING id
    )
    SELECT array_agg(DISTINCT id) INTO taken FROM loose;
    WITH freed AS (
        DELETE FROM longhaul.chunks WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM longhaul.chunks
                    WHERE (id, tenant) = (loose, of_tenant) AND parents = 0)
            FROM unnest(taken) loose
            -- This comparison keeps the planner off the index by tenant.
            WHERE (SELECT true FROM longhaul.holds
                   WHERE root = loose AND tenant IS NOT DISTINCT FROM of_tenant LIMIT 1) IS NULL))
        RETURNING pack, children
    )
    SELECT array_agg(DISTINCT pack), array_agg(children) FILTER (WHERE children <> '')
    INTO pack_ids, families FROM freed;
    UPDATE longhaul.packs SET has_waste = true WHERE id = ANY (pack_ids) AND NOT has_waste;
    PERFORM longhaul.add_parents(of_tenant, families, -1);
    RETURN taken IS NOT NULL;
END $$;

-- Moves what is still in the old packs to a new one, if there is one, and drops those left empty.
CREATE FUNCTION longhaul.replace_packs(
    of_tenant text, old_packs bigint[], pack_sha256 text, pack_bytes bigint,
    ids bytea[], starts integer[], unsound boolean[]
) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    new_pack bigint;
    given record;
    moved integer := 0;
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    DELETE FROM longhaul.dropped_packs
    WHERE (tenant, sha256, stage) = (of_tenant, pack_sha256, 'reserved');
    IF FOUND THEN
        INSERT INTO longhaul.packs (tenant, sha256, byte_size, uploader, added_at, is_examined)
        SELECT of_tenant, pack_sha256, pack_bytes, min(uploader), coalesce(max(added_at), now()),
               bool_and(is_examined) IS true
        FROM longhaul.packs WHERE id = ANY (old_packs) RETURNING id INTO new_pack;
        UPDATE longhaul.chunk_stores SET byte_size = byte_size + pack_bytes WHERE tenant = of_tenant;
        FOR given IN SELECT * FROM unnest(ids, starts, unsound) each (id, start, is_unsound) LOOP
            UPDATE longhaul.chunks
            SET pack = new_pack, start = given.start, is_damaged = is_damaged OR given.is_unsound,
                is_lost = is_lost OR given.is_unsound
            -- The sum keeps the planner off the index by pack.
            WHERE (id, tenant) = (given.id, of_tenant) AND pack + 0 = ANY (old_packs);
            moved := moved + FOUND::integer;
        END LOOP;
        UPDATE longhaul.packs SET has_waste = true WHERE id = new_pack AND moved < cardinality(ids);
    END IF;
    WITH emptied AS (
        DELETE FROM longhaul.packs p WHERE id = ANY (old_packs)
           AND NOT EXISTS (SELECT FROM longhaul.chunks WHERE pack = p.id)
        RETURNING sha256, byte_size
    ), dropped AS (
        INSERT INTO longhaul.dropped_packs SELECT of_tenant, sha256, 'dropped' FROM emptied
    )
    UPDATE longhaul.chunk_stores
    SET byte_size = byte_size - (SELECT coalesce(sum(byte_size), 0) FROM emptied)
    WHERE tenant = of_tenant;
END $$;

-- Gives a fork a hold of its own. False if the checkpoint's chunks are gone.
CREATE FUNCTION longhaul.hold_for_fork(of_tenant text, fork text, hold_name text, hold_root bytea)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    IF NOT EXISTS (SELECT FROM longhaul.chunks WHERE (id, tenant) = (hold_root, of_tenant)) THEN
        RETURN false;
    END IF;
    INSERT INTO longhaul.holds (tenant, holder, name, root, is_pending)
    VALUES (of_tenant, fork, hold_name, hold_root, true) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

-- Counts the parents and the bytes anew, for `longhaul rebuild`.
CREATE FUNCTION longhaul.recount_chunks(of_tenant text) RETURNS void
LANGUAGE plpgsql SET enable_nestloop = off SET jit = off AS $$
BEGIN
    PERFORM longhaul.lock_chunks(of_tenant);
    WITH mended AS (
        UPDATE longhaul.chunks c SET parents = wrong.parents FROM longhaul.miscounted(of_tenant) wrong
        WHERE (c.id, c.tenant) = (wrong.id, of_tenant) RETURNING c.id
    )
    INSERT INTO longhaul.loose_chunks SELECT of_tenant, id FROM mended;
    UPDATE longhaul.chunk_stores
    SET byte_size = (SELECT coalesce(sum(byte_size), 0) FROM longhaul.packs WHERE tenant = of_tenant)
    WHERE tenant = of_tenant;
END $$;
