-- What edge installations have reported, and the answers given here for them. These are not
-- projections: a rebuild leaves them alone. JSON is kept as bytes, since jsonb refuses \u0000.
CREATE TABLE longhaul.edges (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    name text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant, name)
);

CREATE TABLE longhaul.edge_sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    edge bigint NOT NULL REFERENCES longhaul.edges ON DELETE CASCADE,
    -- The session's id, as subjects spell it.
    token text NOT NULL,
    created_at text NOT NULL,
    head bigint NOT NULL,
    state text NOT NULL,
    -- A hash of each label and of each open request's id.
    labels bytea[] NOT NULL,
    open_requests bytea[] NOT NULL,
    summary bytea NOT NULL,
    UNIQUE (edge, token)
);
CREATE INDEX edge_sessions_by_age ON longhaul.edge_sessions (edge, id);

-- A request may be reported before its session is. One that was answered here outlasts its wait.
CREATE TABLE longhaul.edge_requests (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    edge bigint NOT NULL REFERENCES longhaul.edges ON DELETE CASCADE,
    token text NOT NULL,
    request bytea NOT NULL,
    seq bigint NOT NULL,
    asked_at text NOT NULL,
    approval bytea NOT NULL,
    decision text,
    answer bytea,
    status text NOT NULL DEFAULT 'open'
        CHECK (status IN ('open', 'pending', 'applied', 'too-late', 'refused')),
    detail bytea,
    UNIQUE (edge, token, request)
);
CREATE INDEX edge_requests_pending ON longhaul.edge_requests (edge, id) WHERE status = 'pending';
