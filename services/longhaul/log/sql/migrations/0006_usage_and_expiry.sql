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

-- Adds rows of `usage` to it and to the purses, which it locks in key order. Always gives true.
CREATE FUNCTION longhaul.add_usage(entries longhaul.usage[]) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO longhaul.usage AS old SELECT * FROM unnest(entries)
    ON CONFLICT (session, day, model, group_hash) DO UPDATE
    SET input_tokens = old.input_tokens + excluded.input_tokens,
        output_tokens = old.output_tokens + excluded.output_tokens,
        unpriced_tokens = old.unpriced_tokens + excluded.unpriced_tokens,
        usd = old.usd + excluded.usd, steps = old.steps + excluded.steps,
        milliseconds = old.milliseconds + excluded.milliseconds;
    PERFORM longhaul.add_to_purses(entries, 1);
    RETURN true;
END $$;

CREATE FUNCTION longhaul.add_to_purses(entries longhaul.usage[], sign integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO longhaul.purses AS old
    SELECT tenant, name, sign * sum(input_tokens + output_tokens), sign * sum(usd),
           sign * sum(steps), sign * sum(milliseconds)
    FROM unnest(entries), unnest(ARRAY[to_char(day, 'YYYY-MM-DD'), group_hash]) AS name
    WHERE name <> '' GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (tenant, purse) DO UPDATE
    SET tokens = old.tokens + excluded.tokens, usd = old.usd + excluded.usd,
        steps = old.steps + excluded.steps, milliseconds = old.milliseconds + excluded.milliseconds;
END $$;

-- Puts `entries` in the place of a session's rows. The caller holds the session's row. The table's
-- lock stands in for the order of keys, which two statements cannot keep.
CREATE FUNCTION longhaul.replace_usage(id bigint, entries longhaul.usage[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE longhaul.purses IN EXCLUSIVE MODE;
    PERFORM longhaul.add_to_purses(ARRAY(SELECT u FROM longhaul.usage u WHERE session = id), -1);
    DELETE FROM longhaul.usage WHERE session = id;
    DELETE FROM longhaul.uncounted WHERE session = id;
    RETURN longhaul.add_usage(entries);
END $$;

CREATE VIEW longhaul.usage_sums AS
SELECT tenant, name COLLATE "C" AS purse, sum(input_tokens + output_tokens) AS tokens,
       sum(usd) AS usd, sum(steps) AS steps, sum(milliseconds) AS milliseconds
FROM longhaul.usage, unnest(ARRAY[to_char(day, 'YYYY-MM-DD'), group_hash]) AS name
WHERE name <> '' GROUP BY 1, 2;

-- An append that this holds back is not in the sums, and adds its share afterwards.
CREATE FUNCTION longhaul.sum_purses_again() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE longhaul.purses IN EXCLUSIVE MODE;
    DELETE FROM longhaul.purses;
    INSERT INTO longhaul.purses TABLE longhaul.usage_sums;
END $$;
