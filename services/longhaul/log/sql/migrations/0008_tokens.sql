-- The HTTP gateway's bearer tokens. Not a projection: a rebuild leaves it alone.
CREATE TABLE longhaul.tokens (
    tenant text NOT NULL,
    name text NOT NULL,
    -- A token is 256 random bits, so a fast hash is enough.
    sha256 text NOT NULL,
    scopes text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    PRIMARY KEY (tenant, name)
);
CREATE INDEX tokens_by_hash ON longhaul.tokens (sha256);
