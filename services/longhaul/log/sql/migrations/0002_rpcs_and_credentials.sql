-- Neither table is a projection: the log holds no reverse call's body, and no secret.

-- A reverse call, from the commit of its `supervisor.rpc.requested` until well past its deadline.
CREATE TABLE longhaul.rpcs (
    session bigint NOT NULL REFERENCES longhaul.sessions ON DELETE CASCADE,
    request_id text NOT NULL,
    method text NOT NULL,
    deadline_at_ms bigint NOT NULL,
    -- The public key of the worker that made the call.
    seal_to text NOT NULL,
    traceparent text,
    -- The `rpc.request` frame, while the call is open.
    request text,
    -- Null while the call is open.
    status text CHECK (status IN ('ok', 'error', 'cancelled')),
    -- The product's result, sealed to `seal_to`. A call that ended without one owes an `rpc.cancel`.
    result text,
    -- The creation time of the stream that has the request, or else the cancel.
    sent_to text,
    changed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (session, request_id),
    CHECK ((request IS NULL) <> (status IS NULL))
);
CREATE INDEX rpcs_by_deadline ON longhaul.rpcs (deadline_at_ms);
CREATE INDEX rpcs_unfinished ON longhaul.rpcs (session)
    WHERE result IS NULL AND (status IS NULL OR sent_to IS NULL);

-- What bootstraps have supplied, encrypted under the operator's key.
CREATE TABLE longhaul.credentials (
    session bigint NOT NULL REFERENCES longhaul.sessions ON DELETE CASCADE,
    -- The bootstrap's field: `credentials` or `gitToken`.
    field text NOT NULL,
    encrypted text NOT NULL,
    -- When JetStream stored the frame, so that a redelivered one replaces nothing newer.
    arrived_at timestamptz NOT NULL,
    PRIMARY KEY (session, field)
);
ALTER TABLE longhaul.sessions ADD credentials_version bigint NOT NULL DEFAULT 0;
