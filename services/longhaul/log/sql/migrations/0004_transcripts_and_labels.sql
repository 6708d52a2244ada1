-- Two projections of the events. Triggers keep them, so they are whole whoever appends: a replica
-- of the release before too. Like `events`, they have no foreign keys.

-- Where a session's messages are in its log. It holds no bodies.
CREATE TABLE longhaul.transcript (
    session bigint NOT NULL,
    -- Empty for a message. For a prompt's text, a call's result or a request's outcome, which are
    -- events of their own, it is the `link` of their message.
    part_of bytea NOT NULL,
    seq bigint NOT NULL,
    link bytea,
    PRIMARY KEY (session, part_of, seq)
);

-- A hash of each of a session's labels. It is apart from `sessions`, whose row every append writes.
CREATE TABLE longhaul.labels (
    session bigint PRIMARY KEY,
    hashes bytea[] NOT NULL
);
CREATE INDEX labels_by_hash ON longhaul.labels USING gin (hashes) WITH (fastupdate = off);

-- The same JSON in ASCII and without escapes, so that Postgres reads one that holds \u0000 and a
-- quote always ends a string. Strings that differed still do.
CREATE FUNCTION longhaul.without_escapes(data bytea) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT replace(replace(replace(replace(encode(data, 'escape'),
        '%', '%p'), E'\\\\\\\\', '%b'), E'\\\\"', '%q'), E'\\', '%e')
$$;

-- The envelope has a fixed shape, so its strings are found by counting quotes.
CREATE FUNCTION longhaul.time_of(frame bytea) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT split_part(encode(substring(frame FOR 160), 'escape'), '"', 14)
$$;
CREATE FUNCTION longhaul.type_of(frame bytea) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT split_part(encode(substring(frame FOR 160), 'escape'), '"', 20)
$$;

-- One of the ids or statuses with which a payload begins, or '' if it has none.
CREATE FUNCTION longhaul.field_of(frame bytea, field text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN split_part(split_part(
        longhaul.without_escapes(substring(frame FOR 4096)), '"' || field || '":"', 2), '"', 1);
END $$;

CREATE FUNCTION longhaul.link_by(frame bytea, field text) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN substring(sha256(decode(field || longhaul.field_of(frame, field), 'escape')) FOR 16);
END $$;

-- An event's row in `transcript`, if it has one.
CREATE FUNCTION longhaul.transcript_entry(frame bytea) RETURNS TABLE (part_of bytea, link bytea)
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE type
               WHEN 'supervisor.command.received' THEN longhaul.link_by(frame, 'commandId')
               WHEN 'agent.tool.completed' THEN longhaul.link_by(frame, 'toolCallId')
               WHEN 'agent.user-input.resolved' THEN longhaul.link_by(frame, 'requestId')
               ELSE ''
           END,
           CASE type
               WHEN 'agent.turn.started' THEN longhaul.link_by(frame, 'commandId')
               WHEN 'agent.turn.steered' THEN longhaul.link_by(frame, 'commandId')
               WHEN 'agent.tool.started' THEN longhaul.link_by(frame, 'toolCallId')
               WHEN 'agent.user-input.requested' THEN longhaul.link_by(frame, 'requestId')
           END
    FROM (SELECT longhaul.type_of(frame) OFFSET 0) AS once (type)
    WHERE CASE type
        WHEN 'agent.turn.started' THEN longhaul.field_of(frame, 'commandId') <> ''
        WHEN 'agent.turn.completed' THEN longhaul.field_of(frame, 'status') <> 'completed'
        ELSE type IN (
            'agent.message.completed', 'agent.reasoning.summary.completed',
            'agent.tool.started', 'agent.tool.completed',
            'agent.user-input.requested', 'agent.user-input.resolved',
            'agent.turn.steered', 'supervisor.command.received',
            'agent.context.compacted', 'supervisor.artifact.published')
    END
$$;

-- Null if there are no labels at `path`.
CREATE FUNCTION longhaul.label_hashes(data bytea, path text[] DEFAULT '{body,payload,body,labels}')
RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (
        SELECT array_agg(substring(sha256(decode(key || '"' || value, 'escape')) FOR 16))
        FROM json_each_text(longhaul.without_escapes(data)::json #> path)
    );
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- A damaged frame must not stop this migration. `longhaul verify` reports it.
END $$;

CREATE FUNCTION longhaul.project_transcript() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO longhaul.transcript
    SELECT session, part_of, seq, link FROM appended, longhaul.transcript_entry(frame);
    RETURN NULL;
END $$;
CREATE TRIGGER events_make_transcript AFTER INSERT ON longhaul.events
    REFERENCING NEW TABLE AS appended
    FOR EACH STATEMENT EXECUTE FUNCTION longhaul.project_transcript();

CREATE FUNCTION longhaul.project_labels() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO longhaul.labels
    SELECT NEW.session, hashes FROM longhaul.label_hashes(NEW.frame) hashes WHERE hashes IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER events_make_labels AFTER INSERT ON longhaul.events
    FOR EACH ROW WHEN (NEW.seq = 1) EXECUTE FUNCTION longhaul.project_labels();

-- Makes both again for one session. A conflict is with what an append has added meanwhile.
CREATE FUNCTION longhaul.project_again(id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM longhaul.transcript WHERE session = id;
    INSERT INTO longhaul.transcript
    SELECT session, part_of, seq, link FROM longhaul.events, longhaul.transcript_entry(frame)
    WHERE session = id ON CONFLICT DO NOTHING;
    DELETE FROM longhaul.labels WHERE session = id;
    INSERT INTO longhaul.labels
    SELECT session, hashes FROM longhaul.events, longhaul.label_hashes(frame) hashes
    WHERE session = id AND seq = 1 AND hashes IS NOT NULL ON CONFLICT DO NOTHING;
END $$;

-- The two reads are functions for the sake of their settings. Statistics know nothing of a session
-- that has just grown, and would have the planner fetch and sort all of it.

-- The seq of the first event at or after `moment`, or head + 1. A log's times never go back.
CREATE FUNCTION longhaul.seq_at(id bigint, head bigint, moment text) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    low bigint := 1;
    high bigint := head + 1;
    middle bigint;
BEGIN
    WHILE low < high LOOP
        middle := (low + high) / 2;
        IF (SELECT longhaul.time_of(frame) < moment COLLATE "C" FROM longhaul.events
            WHERE session = id AND seq = middle) THEN
            low := middle + 1;
        ELSE
            high := middle;
        END IF;
    END LOOP;
    RETURN low;
END $$;

-- The last messages before a seq, newest first: each one's event, the event that is part of it,
-- and for a request the command just before its outcome, which holds the answers if there were any.
CREATE FUNCTION longhaul.messages_before(id bigint, before bigint, most integer)
RETURNS TABLE (message_seq bigint, message bytea, part bytea, answer bytea)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT own.seq, own.frame,
           (SELECT frame FROM longhaul.events WHERE session = id AND seq = other.seq),
           CASE WHEN own.type = 'agent.user-input.requested' THEN (
               SELECT frame FROM longhaul.events WHERE session = id AND seq = other.seq - 1
                  AND longhaul.type_of(frame) = 'supervisor.command.received'
           ) END
    FROM (
        SELECT seq, link FROM longhaul.transcript
        WHERE session = id AND part_of = '' AND seq < before ORDER BY seq DESC LIMIT most
    ) page
    CROSS JOIN LATERAL (
        SELECT seq, frame, CASE WHEN page.link IS NOT NULL THEN longhaul.type_of(frame) END AS type
        FROM longhaul.events WHERE session = id AND seq = page.seq LIMIT 1
    ) own
    CROSS JOIN LATERAL (
        -- An agent may use a call's id again, so it is the nearest that belongs.
        SELECT CASE WHEN own.type LIKE 'agent.turn.%' THEN (
            SELECT seq FROM longhaul.transcript WHERE session = id AND part_of = page.link
               AND seq < page.seq ORDER BY seq DESC LIMIT 1
        ) WHEN page.link IS NOT NULL THEN (
            SELECT seq FROM longhaul.transcript WHERE session = id AND part_of = page.link
               AND seq > page.seq ORDER BY seq LIMIT 1
        ) END AS seq OFFSET 0
    ) other;
END $$;

-- The triggers' lock holds appends back until this has committed, so none falls in between.
INSERT INTO longhaul.transcript
SELECT session, part_of, seq, link FROM longhaul.events, longhaul.transcript_entry(frame);
INSERT INTO longhaul.labels
SELECT session, hashes FROM longhaul.events, longhaul.label_hashes(frame) hashes
WHERE seq = 1 AND hashes IS NOT NULL;
