-- A projection: when the first of a session's open requests expires.
ALTER TABLE longhaul.sessions ADD COLUMN expires_at_ms bigint;
CREATE INDEX sessions_expiring ON longhaul.sessions (expires_at_ms) WHERE expires_at_ms IS NOT NULL;
CREATE INDEX sessions_waiting ON longhaul.sessions (tenant, id) WHERE state = 'waiting';

-- A projection: what each session has spent. Like `events`, it has no foreign key.
CREATE TABLE longhaul.usage (
    session bigint NOT NULL,
    -- In UTC.
    day date NOT NULL,
    -- Empty where the agent did not say.
    model text NOT NULL,
    -- The SHA-256 of the budget's group's id, or empty.
    group_hash text NOT NULL,
    tenant text NOT NULL,
    input_tokens numeric NOT NULL,
    output_tokens numeric NOT NULL,
    -- Those of them that `usd` leaves out, since their price is unknown.
    unpriced_tokens numeric NOT NULL,
    usd numeric NOT NULL,
    steps bigint NOT NULL,
    milliseconds bigint NOT NULL,
    PRIMARY KEY (session, day, model, group_hash)
);
CREATE INDEX usage_by_day ON longhaul.usage (tenant, day);

-- The sums of `usage` that shared budgets are checked against. A purse is a day, as in
-- 2026-01-31, or a group's hash.
CREATE TABLE longhaul.purses (
    tenant text NOT NULL,
    purse text COLLATE "C" NOT NULL,
    tokens numeric NOT NULL,
    usd numeric NOT NULL,
    steps bigint NOT NULL,
    milliseconds bigint NOT NULL,
    PRIMARY KEY (tenant, purse)
);

-- The sessions whose events came before `usage`. A journal works through them.
CREATE TABLE longhaul.uncounted (session bigint PRIMARY KEY);
INSERT INTO longhaul.uncounted SELECT id FROM longhaul.sessions WHERE head > 0;
