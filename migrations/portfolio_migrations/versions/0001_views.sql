-- What analysts read. These names and columns stay as they are when the tables under them change.

CREATE VIEW open_faults AS
SELECT f.id AS fault_id, f.building, m.name AS equipment, f.kind, f.component, f.fault,
       f.start_time, f.end_time, f.magnitude, f.confidence, f.alternative, f.why, f.action,
       f.daily_cost, f.total_cost
FROM fault f
CROSS JOIN LATERAL json_array_elements_text(f.machines) AS affected (id)
JOIN machine m ON m.id = affected.id
WHERE f.state = 'open' AND NOT m.retired;

CREATE VIEW fault_intervals AS
SELECT s.fault_id, m.building, m.name AS equipment, s.kind, s.component, s.fault,
       s.since AS start_time, s.end_time, s.since_day AS first_day, s.day AS last_day,
       s.magnitude, s.confidence, s.alternative, s.why, s.action
FROM fault_span s
JOIN machine m ON m.id = s.machine
WHERE NOT EXISTS (
    SELECT FROM fault_span later
    WHERE (later.fault_id, later.machine, later.since) = (s.fault_id, s.machine, s.since)
      AND later.end_time > s.end_time
);

CREATE VIEW series AS
SELECT m.building, m.name AS equipment, s.day,
       s.start_time + (x.slot - 1) * s.step * interval '1 second' AS time,
       s.point,
       nullif(x.measured, 'NaN') AS measured,
       nullif(x.expected, 'NaN') AS expected,
       nullif(x.band, 'NaN') AS expected_band,
       nullif(coalesce(x.corrected, x.measured), 'NaN') AS corrected,
       nullif(coalesce(x.corrected_band, 0), 'NaN') AS corrected_band,
       (ARRAY['measured', 'offset', 'soft_sensor', 'forecast', 'unknown'])[coalesce(x.method, 0)::int + 1] AS method
FROM series_day s
JOIN machine m ON m.id = s.machine
LEFT JOIN correction c ON (c.machine, c.day, c.point) = (s.machine, s.day, s.point)
CROSS JOIN LATERAL unnest(s.measured, s.expected, s.band, c.corrected, c.band, c.method)
    WITH ORDINALITY AS x (measured, expected, band, corrected, corrected_band, method, slot)
WHERE x.measured <> 'NaN' OR x.expected <> 'NaN' OR x.corrected <> 'NaN';

CREATE VIEW coverage AS
SELECT m.building, m.name AS equipment, d.day, d.status, d.reason,
       d.running_hours, d.assessed_hours, d.sensors_assessed, d.model_id
FROM machine_day d
JOIN machine m ON m.id = d.machine;

CREATE VIEW model_scores AS
SELECT m.building, m.name AS equipment, s.model_id, o.trained_at, o.in_use,
       json_array_length(o.baseline_days) AS baseline_days, s.point, s.fdr, s.far, s.mae, s.smallest_bias
FROM model_score s
JOIN model o ON o.id = s.model_id
JOIN machine m ON m.id = o.machine;

CREATE VIEW runs AS
SELECT id AS job_id, kind, state, origin, requested_by, targets, first_day, last_day,
       created_at, run_after, started_at, finished_at, attempt, done, total, failures, message
FROM job;

COMMENT ON VIEW open_faults IS 'Faults not yet seen to end: a row for each machine that has one.';
COMMENT ON VIEW fault_intervals IS 'A row for each unbroken interval of a fault on a machine, as last diagnosed.';
COMMENT ON VIEW series IS 'A row a sample and sensor. Filter on building, equipment and day, not on time alone.';
COMMENT ON VIEW coverage IS 'A row an equipment-day: what was assessed, and what was not.';
COMMENT ON VIEW model_scores IS 'A row a model and sensor: scores on held-out days with faults injected.';
COMMENT ON VIEW runs IS 'A row a job, whether run by the service or by a command.';

-- A column name means the same in every view that has it.
DO $$
DECLARE c record;
BEGIN
FOR c IN
    SELECT v.view, a.attname AS name, note.text
    FROM unnest(ARRAY['open_faults', 'fault_intervals', 'series', 'coverage', 'model_scores', 'runs']) v (view)
    JOIN pg_attribute a ON a.attrelid = v.view::regclass
    JOIN (VALUES
        ('fault_id', 'The same on every interval and machine of a fault, and after reruns.'),
        ('building', 'As named in portfolio.toml.'),
        ('equipment', 'As named in portfolio.toml, without the building.'),
        ('kind', 'Of a fault: sensor, mechanical, control or data. Of a job: ingest, train, night, run or backfill.'),
        ('component', 'The point or part that is the likeliest cause.'),
        ('fault', 'What is wrong with it, such as bias, stuck or leaking.'),
        ('start_time', 'When it began.'),
        ('end_time', 'Exclusive, and never later than the last analysed sample.'),
        ('first_day', 'The first local day. On a job, null is the first with data.'),
        ('last_day', 'The last local day, included. On a job, null is the last with data.'),
        ('magnitude', 'Measured minus true for a sensor (K, Pa, m3/s); a position from 0 to 1 for an actuator.'),
        ('confidence', 'From 0 to 1.'),
        ('alternative', 'The runner-up cause, if there is one.'),
        ('why', 'The evidence, in a sentence.'),
        ('action', 'What to check on site.'),
        ('daily_cost', 'Of the whole fault, on the last day that it showed. Null is unknown, not zero.'),
        ('total_cost', 'Of the whole fault, so far. Null is unknown, not zero.'),
        ('day', 'The local day in the building''s time zone.'),
        ('time', 'The start of the sample''s slot.'),
        ('point', 'The sensor.'),
        ('measured', 'As logged, in degrees Celsius, Pa, m3/s or a fraction.'),
        ('expected', 'The soft sensor''s estimate; null where the sensor was not assessed.'),
        ('expected_band', 'Half the width of the 95% interval around expected.'),
        ('corrected', 'Equal to measured, except within a sensor fault.'),
        ('corrected_band', 'Half the width of the 95% interval around corrected; 0 where the reading stands.'),
        ('method', 'How corrected was obtained: measured, offset, soft_sensor, forecast or unknown.'),
        ('status', 'healthy, faulty, off, not_assessed or failed. No data is not_assessed, never off.'),
        ('reason', 'Why it was not assessed, in whole or in part, or why it failed.'),
        ('running_hours', 'Hours for which the machine ran.'),
        ('assessed_hours', 'Running hours that could be judged.'),
        ('sensors_assessed', 'How many sensors could be judged.'),
        ('model_id', 'The machine''s trained model; null where it was assessed without one.'),
        ('trained_at', 'When the model was trained.'),
        ('in_use', 'Whether new analyses use this model.'),
        ('baseline_days', 'How many days it was trained on.'),
        ('fdr', 'Fault detection rate: the share of injected faults that named this sensor.'),
        ('far', 'False alarm rate on healthy held-out days.'),
        ('mae', 'Mean absolute error of expected, on healthy held-out days.'),
        ('smallest_bias', 'The least standing offset that it names; null if it cannot judge one.'),
        ('job_id', 'As taken by cancel_backfill and by the portfolio jobs command.'),
        ('state', 'queued, running, done, failed or cancelled.'),
        ('origin', 'direct (a command), queue (a user, for the service) or schedule (the service).'),
        ('requested_by', 'Who queued it, if known.'),
        ('targets', 'A JSON list of buildings or machines; null is all.'),
        ('created_at', 'When it was asked for.'),
        ('run_after', 'It does not start before this.'),
        ('started_at', 'When its latest attempt began.'),
        ('finished_at', 'When it ended.'),
        ('attempt', 'How often it has been started.'),
        ('done', 'Equipment-days, machines or files done in this attempt.'),
        ('total', 'Equipment-days, machines or files to do in this attempt.'),
        ('failures', 'How many machines or files failed.'),
        ('message', 'What it did, or what went wrong.')
    ) note (name, text) ON note.name = a.attname
LOOP
    EXECUTE format('COMMENT ON COLUMN %I.%I IS %L', c.view, c.name, c.text);
END LOOP;
END $$;

-- The default, pglz, is slow on samples and gains little. A server built without lz4 stores them plain.
DO $$
DECLARE c record;
BEGIN
FOR c IN
    SELECT attrelid::regclass AS owner, attname AS name FROM pg_attribute
    WHERE attrelid IN ('series_day'::regclass, 'correction'::regclass) AND atttypid = 'real[]'::regtype
LOOP
    -- No query filters on a sample, and ANALYZE would spend most of a minute counting them.
    EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS 0', c.owner, c.name);
    BEGIN
        EXECUTE format('ALTER TABLE %s ALTER %I SET COMPRESSION lz4', c.owner, c.name);
    EXCEPTION WHEN feature_not_supported OR syntax_error THEN
        EXECUTE format('ALTER TABLE %s ALTER %I SET STORAGE EXTERNAL', c.owner, c.name);
    END;
END LOOP;
END $$;
