-- Neither table is a projection. Each holds something that only one bootstrap or session may have:
-- it is reserved before the bootstrap's commit, and kept or released before its answer.

-- A control authority's `jti`, until well after its token has expired.
CREATE TABLE longhaul.attempts (
    id_hash bytea PRIMARY KEY,
    frame_hash bytea NOT NULL,
    expires_at timestamptz NOT NULL,
    admitted boolean NOT NULL
);
CREATE INDEX attempts_by_expiry ON longhaul.attempts (expires_at);

-- A dedicated sandbox and its session. With no generation and no reservation, it is free.
CREATE TABLE longhaul.sandboxes (
    id text PRIMARY KEY,
    tenant text NOT NULL,
    token text NOT NULL,
    -- Of the last admitted bootstrap that named it. The session is here while this is also its own.
    generation bigint,
    -- The session's bootstraps that name it and have no outcome yet.
    reserved_by text[] NOT NULL,
    UNIQUE (tenant, token, generation)
);

ALTER TABLE longhaul.leases ADD sandbox text;
CREATE INDEX leases_by_sandbox ON longhaul.leases (sandbox) WHERE sandbox IS NOT NULL;
