-- Neither table is a projection: a sign-in belongs to no session, and the log holds no secret.

CREATE TABLE longhaul.sign_ins (
    tenant text NOT NULL,
    pool text NOT NULL,
    provider text NOT NULL,
    -- Its tokens, encrypted under the operator's key.
    encrypted text NOT NULL,
    PRIMARY KEY (tenant, pool, provider)
);

-- Who may replace a sign-in's tokens. The key is what keeps a refresh token from being spent twice.
CREATE TABLE longhaul.sign_in_jobs (
    tenant text NOT NULL,
    pool text NOT NULL,
    provider text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('sign-in', 'renewal')),
    id text NOT NULL,
    lease text NOT NULL,
    expires_at timestamptz NOT NULL,
    -- Set once it has failed. One that succeeds is deleted.
    error text,
    PRIMARY KEY (tenant, pool, provider, kind)
);
