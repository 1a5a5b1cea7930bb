-- The only two ways in which an analyst can write. They run with their owner's rights.

CREATE FUNCTION queue_backfill(
    first_day date DEFAULT NULL, last_day date DEFAULT NULL, targets text[] DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS integer LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    unknown text;
    queued integer;
BEGIN
    SELECT coalesce(target, 'null') INTO unknown FROM unnest(targets) target
    WHERE NOT EXISTS (SELECT FROM machine m WHERE target IN (m.id, m.building) AND NOT m.retired);
    IF FOUND THEN
        RAISE 'there is no building or machine %', unknown;
    ELSIF first_day > last_day THEN
        RAISE 'the first day, %, is after the last, %; swap them', first_day, last_day;
    ELSIF least(first_day, last_day, at::date) < '1990-01-01' OR greatest(first_day, last_day, at::date) > '2199-12-31' THEN
        RAISE 'days and times must lie between 1990 and 2199; null stands for the ends of the data';
    END IF;
    INSERT INTO job (kind, state, origin, requested_by, targets, first_day, last_day, created_at, run_after)
    VALUES ('backfill', 'queued', 'queue', session_user, to_json(nullif(targets, '{}')), first_day, last_day,
            now(), coalesce(at, now()))
    RETURNING id INTO queued;
    RETURN queued;
END $$;

CREATE FUNCTION cancel_backfill(job_id integer) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    UPDATE job SET state = 'cancelled', lease_until = NULL, finished_at = now()
    WHERE id = job_id AND kind = 'backfill' AND state IN ('queued', 'running');
    IF NOT FOUND THEN
        RAISE 'job % is not a queued or running backfill', job_id;
    END IF;
END $$;

COMMENT ON FUNCTION queue_backfill IS
    'Queue a backfill of local days (null: all) for buildings or machines (null: all). Returns its job_id.';
COMMENT ON FUNCTION cancel_backfill IS 'Stop a backfill. What it has committed stays.';
REVOKE ALL ON FUNCTION queue_backfill, cancel_backfill FROM PUBLIC;

-- With pg_temp last, a caller's temporary table cannot stand in for ours.
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION queue_backfill SET search_path = %I, pg_temp', current_schema());
    EXECUTE format('ALTER FUNCTION cancel_backfill SET search_path = %I, pg_temp', current_schema());
END $$;
