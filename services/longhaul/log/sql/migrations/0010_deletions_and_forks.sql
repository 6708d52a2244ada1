-- A session that has lost its row, and so is gone for everyone, while its remains are erased.
CREATE TABLE longhaul.deletions (
    tenant text NOT NULL,
    token text NOT NULL,
    session bigint NOT NULL,
    head bigint NOT NULL,
    -- Until it is `freed`, no session can have the id.
    stage text NOT NULL DEFAULT 'marked' CHECK (stage IN ('marked', 'erased', 'freed')),
    marked_at timestamptz NOT NULL DEFAULT now(),
    -- By then its worker is done, and JetStream no longer takes a new event for one of its own.
    quiet_at timestamptz NOT NULL,
    -- When a journal should next work on it, and which attempt has it until then.
    due_at timestamptz NOT NULL,
    claim text,
    -- Why it is not erased yet, or what could not be.
    note text,
    PRIMARY KEY (tenant, token)
);
CREATE INDEX deletions_due ON longhaul.deletions (due_at) WHERE stage <> 'freed';

-- It runs after the insert, which has by then waited for a deletion that was being committed.
CREATE FUNCTION longhaul.refuse_deleted_id() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM longhaul.deletions
               WHERE tenant = NEW.tenant AND token = NEW.token AND stage <> 'freed') THEN
        RAISE EXCEPTION 'the session is being deleted' USING ERRCODE = 'LH001';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER sessions_stay_deleted AFTER INSERT ON longhaul.sessions
    FOR EACH ROW EXECUTE FUNCTION longhaul.refuse_deleted_id();

-- The caller holds the session's row. Its usage stays, under a number that is no session's, so
-- that budgets get nothing back.
CREATE FUNCTION longhaul.mark_deleted(doomed bigint, due timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    gone longhaul.sessions;
BEGIN
    DELETE FROM longhaul.sessions WHERE id = doomed RETURNING * INTO STRICT gone;
    DELETE FROM longhaul.deletions WHERE tenant = gone.tenant AND token = gone.token;
    INSERT INTO longhaul.deletions (tenant, token, session, head, quiet_at, due_at)
    VALUES (gone.tenant, gone.token, doomed, gone.head,
            CASE WHEN gone.lease IS NULL AND gone.published = gone.head
                 THEN gone.updated_at ELSE now() END + interval '125 seconds', due);
    DELETE FROM longhaul.sandboxes WHERE tenant = gone.tenant AND token = gone.token;
    DELETE FROM longhaul.labels WHERE session = doomed;
    DELETE FROM longhaul.uncounted WHERE session = doomed;
    UPDATE longhaul.usage SET session = -doomed WHERE session = doomed;
    RETURN true;
END $$;

-- Who was forked from whom. Like `events`, it has no foreign key.
CREATE TABLE longhaul.forks (
    session bigint PRIMARY KEY,
    tenant text NOT NULL,
    name bytea NOT NULL,
    parent_name bytea NOT NULL,
    -- Set once the fork's own payloads hold all that it takes from its ancestors: the SHA-256 of
    -- their events. It is no projection, since the ancestors may be gone.
    inheritance text
);
CREATE INDEX forks_by_parent ON longhaul.forks (tenant, parent_name);

-- A hash of the session id at `path` in a binding's body, or null if there is none.
CREATE FUNCTION longhaul.name_in(frame bytea, VARIADIC path text[]) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN sha256(convert_to(
        longhaul.without_escapes(frame)::json #>> ('{body,payload,body}'::text[] || path), 'UTF8'));
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- A damaged frame must not stop this migration. `longhaul verify` reports it.
END $$;

CREATE FUNCTION longhaul.note_fork(row_id bigint, frame bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF position('"forkFrom":'::bytea IN frame) > 0 THEN
        INSERT INTO longhaul.forks
        SELECT id, tenant, longhaul.name_in(frame, 'sessionId'), parent_name
        FROM longhaul.sessions, longhaul.name_in(frame, 'forkFrom', 'sessionId') parent_name
        WHERE id = row_id AND parent_name IS NOT NULL;
    END IF;
END $$;

-- Appends wait until this has committed, so no fork falls in between.
LOCK TABLE longhaul.events IN SHARE MODE;

-- Its trigger fires for first events alone, so no other append pays for this.
CREATE OR REPLACE FUNCTION longhaul.project_labels() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO longhaul.labels
    SELECT NEW.session, hashes FROM longhaul.label_hashes(NEW.frame) hashes WHERE hashes IS NOT NULL;
    PERFORM longhaul.note_fork(NEW.session, NEW.frame);
    RETURN NULL;
END $$;

SELECT count(longhaul.note_fork(id, frame)) FROM longhaul.sessions
CROSS JOIN LATERAL (SELECT frame FROM longhaul.events WHERE session = id AND seq = 1 LIMIT 1) first;

-- A fork that a binder is making. Until it is bound, none of its ancestors is erased.
CREATE TABLE longhaul.forkings (
    tenant text NOT NULL,
    token text NOT NULL,
    parent bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (tenant, token, parent)
);

-- How far the search for each tenant's unreferenced payloads has come. Nothing is lost with it.
CREATE TABLE longhaul.collections (
    tenant text PRIMARY KEY,
    begun_at timestamptz NOT NULL,
    -- Every payload from before this has been found to be referenced, or set aside.
    examined_until_ms bigint NOT NULL DEFAULT 0
);
