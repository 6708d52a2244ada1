-- A session, and every fork that descends from it.
CREATE FUNCTION longhaul.family(of_tenant text, ancestor bigint) RETURNS TABLE (id bigint)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family (id, name) AS (
        SELECT ancestor, (SELECT longhaul.name_in(frame, 'sessionId') FROM longhaul.events
                          WHERE session = ancestor AND seq = 1)
        UNION
        SELECT session, forks.name FROM family
        JOIN longhaul.forks ON tenant = of_tenant AND parent_name = family.name
    )
    SELECT id FROM family
$$;
