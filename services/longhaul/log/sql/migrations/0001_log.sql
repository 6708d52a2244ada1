-- One row a session. Its `version` orders the session's writers.
CREATE TABLE longhaul.sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    -- The id as subjects spell it: the id itself may hold a NUL, which `text` refuses.
    token text NOT NULL,
    version bigint NOT NULL DEFAULT 0,
    updated_at timestamptz NOT NULL DEFAULT now(),

    head bigint NOT NULL DEFAULT 0,
    -- SHA-256 chained over every frame, so that `longhaul verify` sees a changed one.
    digest bytea NOT NULL DEFAULT '',
    published bigint NOT NULL DEFAULT 0 CHECK (published <= head),

    -- Facts that are not events.
    connection_generation bigint NOT NULL DEFAULT 0,
    acked_event_seq bigint NOT NULL DEFAULT 0 CHECK (acked_event_seq <= head),
    early_commands integer NOT NULL DEFAULT 0,
    lease text,
    batch bigint NOT NULL DEFAULT 0,

    -- Projections of the events.
    snapshot bytea,
    state text,
    pool text,
    tied_to_host text,
    wants_worker_since timestamptz,

    UNIQUE (tenant, token)
);
CREATE INDEX sessions_by_age ON longhaul.sessions (tenant, id);
CREATE INDEX sessions_unpublished ON longhaul.sessions (id) WHERE published < head;
CREATE INDEX sessions_attached ON longhaul.sessions (lease) WHERE lease IS NOT NULL;
CREATE INDEX sessions_queued ON longhaul.sessions (pool, wants_worker_since)
    WHERE wants_worker_since IS NOT NULL;

-- `frame` is the JSON exactly as it is published. It is not `jsonb`, which refuses \u0000.
-- There is no foreign key: checking one costs a lookup an event, and `append`, the only writer,
-- holds the session's row.
CREATE TABLE longhaul.events (
    session bigint NOT NULL,
    seq bigint NOT NULL CHECK (seq >= 1),
    traceparent text,
    frame bytea NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE FUNCTION longhaul.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'events never change';
END $$;
CREATE TRIGGER events_never_change BEFORE UPDATE ON longhaul.events
    FOR EACH STATEMENT EXECUTE FUNCTION longhaul.refuse_change();

-- Every command a session remembers. It has its ack, or it came early and waits for its number.
CREATE TABLE longhaul.commands (
    session bigint NOT NULL REFERENCES longhaul.sessions ON DELETE CASCADE,
    id_hash bytea NOT NULL,
    body_hash bytea NOT NULL,
    number bigint,
    ack bytea,
    waiting bytea,
    traceparent text,
    -- When JetStream stored the frame.
    arrived_at timestamptz NOT NULL,
    PRIMARY KEY (session, id_hash, body_hash),
    CHECK ((ack IS NULL) <> (waiting IS NULL))
);
CREATE INDEX commands_waiting ON longhaul.commands (session, number) WHERE waiting IS NOT NULL;

-- One lease a worker process. It covers every session whose row names it.
CREATE TABLE longhaul.leases (
    id text PRIMARY KEY,
    worker text NOT NULL,
    host text NOT NULL,
    pool text NOT NULL,
    slots integer NOT NULL,
    expires_at timestamptz NOT NULL,
    -- Set when the lease has ended: whether an outage, and not the worker's death, ended it.
    excused boolean
);
