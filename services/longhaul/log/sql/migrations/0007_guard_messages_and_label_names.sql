-- Appends wait until this has committed, so none is projected in the old way after it.
LOCK TABLE longhaul.events IN SHARE MODE;

-- Guards' warnings and blocks are messages too. No earlier log has any.
CREATE OR REPLACE FUNCTION longhaul.transcript_entry(frame bytea)
RETURNS TABLE (part_of bytea, link bytea)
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
            'agent.context.compacted', 'supervisor.artifact.published',
            'supervisor.guard.warned', 'supervisor.guard.blocked')
    END
$$;

-- A label's hash now begins with 8 bytes that stand for its name alone, so that sessions can be
-- grouped by a label without reading their bindings.
CREATE OR REPLACE FUNCTION longhaul.label_hashes(
    data bytea, path text[] DEFAULT '{body,payload,body,labels}'
) RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (
        SELECT array_agg(substring(sha256(decode(key, 'escape')) FOR 8)
                         || substring(sha256(decode(key || '"' || value, 'escape')) FOR 16))
        FROM json_each_text(longhaul.without_escapes(data)::json #> path)
    );
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- A damaged frame must not stop this migration. `longhaul verify` reports it.
END $$;

UPDATE longhaul.labels SET hashes = coalesce(longhaul.label_hashes(frame), hashes)
FROM longhaul.events WHERE events.session = labels.session AND seq = 1;
