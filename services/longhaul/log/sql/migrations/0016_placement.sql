-- Where a session's files are, so that it wakes there. A disk is one worker's part of `work_dir`,
-- and outlasts its leases. Triggers keep these facts, so no replica of the release before drops one.
ALTER TABLE longhaul.leases
    ADD disk text,
    ADD draining boolean NOT NULL DEFAULT false,
    ADD taken_at timestamptz NOT NULL DEFAULT now();

ALTER TABLE longhaul.sessions
    -- The disk with the newest files.
    ADD disk text,
    -- Its last save failed, so no checkpoint has them.
    ADD only_copy boolean NOT NULL DEFAULT false,
    -- The disk that made the last checkpoint, and those that have had the session since.
    -- On any other, its files are out of date.
    ADD current_disks text[];

CREATE FUNCTION longhaul.note_disk() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    taker text := (SELECT disk FROM longhaul.leases WHERE id = NEW.lease);
BEGIN
    IF NOT NEW.only_copy THEN
        NEW.disk := taker;
    END IF;
    IF taker IS NOT NULL THEN
        NEW.current_disks := array_remove(NEW.current_disks, taker) || taker;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER sessions_note_disk BEFORE UPDATE OF lease ON longhaul.sessions FOR EACH ROW
    WHEN (NEW.lease IS NOT NULL AND NEW.lease IS DISTINCT FROM OLD.lease)
    EXECUTE FUNCTION longhaul.note_disk();

-- A quote within a JSON string is escaped, so no text of an agent's can pass for one of these keys.
CREATE FUNCTION longhaul.note_files() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    kind text := longhaul.type_of(NEW.frame);
    payload bytea := substring(NEW.frame FROM position('"payload":'::bytea IN NEW.frame));
    before record;
    disk_now text;
    only_copy_now boolean;
    disks_now text[];
BEGIN
    SELECT s.disk, s.only_copy, s.current_disks, s.lease,
           (SELECT disk FROM longhaul.leases WHERE id = s.lease) AS taker
    INTO before FROM longhaul.sessions s WHERE id = NEW.session;
    -- A worker's last reports can share a commit with its release, which has cleared the lease.
    disk_now := CASE WHEN before.lease IS NOT NULL THEN before.taker
                     ELSE before.current_disks[cardinality(before.current_disks)] END;
    only_copy_now := false;
    disks_now := before.current_disks;
    IF kind = 'supervisor.checkpoint.saved' THEN
        only_copy_now := position('"conversationOnly":true'::bytea IN payload) > 0
                     AND position('"missing":[{'::bytea IN payload) > 0;
        disks_now := array_remove(ARRAY[disk_now], NULL);
    ELSIF kind = 'supervisor.checkpoint.skipped' THEN
        IF position('"seq":'::bytea IN payload) > 0 THEN
            RETURN NULL;  -- An old one could not be used, which says nothing of this disk.
        END IF;
        only_copy_now := true;
    ELSIF kind = 'agent.turn.completed' THEN
        IF before.only_copy THEN
            RETURN NULL;
        END IF;
        disk_now := NULL;  -- It could not prepare the files, so the next try may go anywhere.
    END IF;
    IF (before.disk, before.only_copy, before.current_disks)
       IS DISTINCT FROM (disk_now, only_copy_now, disks_now) THEN
        UPDATE longhaul.sessions
        SET disk = disk_now, only_copy = only_copy_now, current_disks = disks_now
        WHERE id = NEW.session;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER events_note_files AFTER INSERT ON longhaul.events FOR EACH ROW
    WHEN (CASE split_part(encode(substring(NEW.frame FOR 160), 'escape'), '"', 20)
          WHEN 'supervisor.checkpoint.saved' THEN true
          WHEN 'supervisor.checkpoint.skipped' THEN true
          WHEN 'supervisor.files.lost' THEN true
          WHEN 'agent.turn.completed'
              THEN position('"code":"longhaul.workspace-failed"'::bytea IN NEW.frame) > 0
          END)
    EXECUTE FUNCTION longhaul.note_files();
