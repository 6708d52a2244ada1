-- Each tenant has a queue of its own in a pool, so that one's backlog hides no other's sessions.
DROP INDEX longhaul.sessions_queued;
CREATE INDEX sessions_queued ON longhaul.sessions (tenant, pool, wants_worker_since)
    WHERE wants_worker_since IS NOT NULL;

-- A queued session that counts against its tenant's limit already, since a claim is attaching it.
-- Not a projection, and nothing is lost with it.
CREATE TABLE longhaul.seats (
    session bigint PRIMARY KEY REFERENCES longhaul.sessions ON DELETE CASCADE,
    tenant text NOT NULL,
    -- The wait that it is for. A session that is attached, or waits anew, has no seat.
    wants_worker_since timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Seats as many of the sessions as the limit allows, in order, and gives those that have a seat.
-- It is a function so that the count is taken after the lock, and no lock waits on a round trip.
CREATE FUNCTION longhaul.seat(of_tenant text, tokens text[], most bigint) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('longhaul.seats ' || of_tenant, 0));
    DELETE FROM longhaul.seats seat USING longhaul.sessions s
    WHERE seat.tenant = of_tenant AND s.id = seat.session
      AND (seat.expires_at < now() OR s.wants_worker_since IS DISTINCT FROM seat.wants_worker_since);
    INSERT INTO longhaul.seats
    SELECT s.id, s.tenant, s.wants_worker_since, now() + interval '1 minute'
    FROM longhaul.sessions s
    WHERE s.tenant = of_tenant AND s.token = ANY (tokens) AND s.wants_worker_since IS NOT NULL
      AND NOT EXISTS (SELECT FROM longhaul.seats WHERE session = s.id)
    ORDER BY s.wants_worker_since
    LIMIT greatest(0, most - (SELECT count(*) FROM longhaul.seats WHERE tenant = of_tenant)
        - (SELECT count(*) FROM longhaul.sessions WHERE tenant = of_tenant AND lease IS NOT NULL));
    RETURN QUERY
    SELECT s.token FROM longhaul.seats seat JOIN longhaul.sessions s ON s.id = seat.session
    WHERE seat.tenant = of_tenant AND s.token = ANY (tokens);
END $$;
