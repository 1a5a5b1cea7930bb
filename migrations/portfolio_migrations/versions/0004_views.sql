-- Existing views only gain columns at the end, so they keep their grants and the users' views over them.

CREATE OR REPLACE VIEW model_scores AS
SELECT m.building, m.name AS equipment, s.model_id, o.trained_at, o.in_use,
       json_array_length(o.baseline_days) AS baseline_days, s.point, s.fdr, s.far, s.mae, s.smallest_bias,
       s.calibration_offset, s.calibration_std, s.calibration_note,
       (SELECT nullif(min(p.first_day), '0001-01-01') FROM model_period p
        WHERE (p.machine, p.model_id) = (o.machine, o.id)) AS valid_from
FROM model_score s
JOIN model o ON o.id = s.model_id
JOIN machine m ON m.id = o.machine;

CREATE VIEW equipment AS
SELECT m.building, m.name AS equipment, m.kind, m.retired,
       (SELECT max(d.day) FROM machine_day d WHERE d.machine = m.id) AS last_day
FROM machine m;

COMMENT ON VIEW equipment IS 'One row per machine that is or was in portfolio.toml.';
COMMENT ON COLUMN equipment.building IS 'As named in portfolio.toml.';
COMMENT ON COLUMN equipment.equipment IS 'As named in portfolio.toml, without the building.';
COMMENT ON COLUMN equipment.kind IS 'The equipment type, as in portfolio.toml.';
COMMENT ON COLUMN equipment.retired IS 'It is no longer in portfolio.toml. Its results are kept, and no longer change.';
COMMENT ON COLUMN equipment.last_day IS 'Its last analysed local day.';
COMMENT ON COLUMN model_scores.calibration_offset IS 'Measured minus true during the baseline; null if it cannot be estimated.';
COMMENT ON COLUMN model_scores.calibration_std IS 'The standard deviation of calibration_offset.';
COMMENT ON COLUMN model_scores.calibration_note IS 'How calibration_offset was estimated, or why it was not.';
COMMENT ON COLUMN model_scores.valid_from IS 'The first local day that the model assesses; null for the first model, and for one that assesses no day.';
COMMENT ON COLUMN model_scores.in_use IS 'Whether the model assesses new days.';
COMMENT ON COLUMN open_faults.kind IS 'sensor, mechanical, control, performance, opportunity or data.';
COMMENT ON COLUMN fault_intervals.kind IS 'sensor, mechanical, control, performance, opportunity or data.';
COMMENT ON COLUMN runs.kind IS 'The kind of job, such as ingest, train, night, run or backfill.';
COMMENT ON COLUMN coverage.status IS 'healthy, faulty, off, not_assessed or failed. No data is not_assessed, never off. Data faults, opportunities and unexplained changes do not make a day faulty.';

DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'portfolio_analyst') THEN
        IF has_table_privilege('portfolio_analyst', 'coverage', 'SELECT') THEN
            GRANT SELECT ON equipment TO portfolio_analyst;
        END IF;
    END IF;
END $$;
