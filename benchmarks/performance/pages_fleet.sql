-- A year of results for {buildings} buildings of ten machines, ending on {last}. Rows go in building by
-- building, as a backfill leaves them, so those of one night lie scattered over the whole table.
SET session_replication_role = replica;  -- skips the foreign keys, which would take most of the time
SET synchronous_commit = off;

INSERT INTO building (name, timezone, latest_day)
SELECT 'b' || lpad(n::text, 4, '0'), 'America/Chicago', {last} FROM generate_series(0, {buildings} - 1) n;

INSERT INTO machine (id, building, name, kind)
SELECT name || '/ahu' || n, name, 'ahu' || n, 'ahu' FROM building, generate_series(0, 9) n ORDER BY 1;

-- Each machine has two faults a year, of ten days each: about 5% of the fleet is faulty on any night.
CREATE TEMPORARY TABLE injected AS
SELECT left(md5(machine.id || half), 16) AS id, machine.id AS machine, building, n + half AS n,
       {last} - (n * 37 % 177)::int - 180 * half AS first_day,
       (ARRAY['heating_valve', 'cooling_valve', 'outdoor_damper'])[1 + n % 3] AS component,
       'Supply air was 6.1 K warmer than mixed air for 9 h with the heating valve commanded closed.' AS why,
       'Stroke the valve through its range, and check its actuator, linkage and any hand override.' AS action
FROM (SELECT *, row_number() OVER (ORDER BY id) - 1 AS n FROM machine) machine, generate_series(0, 1) half;

INSERT INTO fault_day (
    fault_id, day, is_open, building, key, machine, machines, first_day, last_day, days_seen, kind, component,
    fault, start_time, end_time, magnitude, confidence, why, action, daily_cost, degree_hours, total_cost)
SELECT id, first_day + age, age < 10, building, id, machine, json_build_array(machine), first_day,
       first_day + least(age, 9), least(age, 9) + 1, 'mechanical', component, 'stuck',
       first_day + time '13:00', first_day + least(age, 9) + time '22:00', 0.6, 0.9, why, action,
       n % 50, n % 70, n % 50 * (least(age, 9) + 1)
FROM injected, generate_series(0, 10) age WHERE first_day + age <= {last} ORDER BY building, 2;

INSERT INTO fault (
    id, state, cleared_day, building, key, machine, machines, first_day, last_day, days_seen, kind, component,
    fault, start_time, end_time, magnitude, confidence, why, action, daily_cost, degree_hours, total_cost)
SELECT fault_id, CASE WHEN is_open THEN 'open' ELSE 'cleared' END, CASE WHEN NOT is_open THEN day END,
       building, key, machine, machines, first_day, last_day, days_seen, kind, component,
       fault, start_time, end_time, magnitude, confidence, why, action, daily_cost, degree_hours, total_cost
FROM fault_day WHERE NOT is_open OR day = {last};

INSERT INTO fault_span (
    machine, day, position, fault_id, since, since_day, kind, component, fault, start_time, end_time,
    confidence, why, action, evidence, cost)
SELECT machine, day, 0, fault_id, day + time '13:00', day, kind, component, fault, day + time '13:00', end_time,
       confidence, why, action, '[]', daily_cost
FROM fault_day WHERE is_open;

-- About 3% are not assessed and 10% off.
INSERT INTO machine_day (machine, day, status, reason, running_hours, assessed_hours, sensors_assessed)
SELECT id, day, status, CASE status WHEN 'not_assessed' THEN 'no data' ELSE '' END, 11, 10.5, 4
FROM (
    SELECT machine.id, {last} - back AS day,
           CASE WHEN n * 37 % 177 - back BETWEEN 0 AND 9 OR n * 37 % 177 + 180 - back BETWEEN 0 AND 9 THEN 'faulty'
                WHEN (n + back) % 33 = 0 THEN 'not_assessed'
                WHEN (n + back) % 10 = 0 THEN 'off'
                ELSE 'healthy' END AS status
    FROM (SELECT id, row_number() OVER (ORDER BY id) - 1 AS n FROM machine) machine,
         generate_series(364, 0, -1) back
) days;

INSERT INTO building_day (building, day, healthy, faulty, off, not_assessed, failed, memory)
SELECT left(machine, 5), day, count(*) FILTER (WHERE status = 'healthy'), count(*) FILTER (WHERE status = 'faulty'),
       count(*) FILTER (WHERE status = 'off'), count(*) FILTER (WHERE status = 'not_assessed'), 0,
       repeat(md5(left(machine, 5)), 20)
FROM machine_day GROUP BY 1, 2 ORDER BY 1, 2;

-- Users assign half of the faults, and mark a quarter as repaired.
INSERT INTO follow_up (fault_id, assignee, status, repaired_on)
SELECT id, 'Crew ' || n % 7, CASE WHEN done THEN 'repaired' ELSE 'open' END, CASE WHEN done THEN first_day + 9 END
FROM (SELECT *, n % 4 = 0 AND first_day + 9 <= {last} AS done FROM injected) injected WHERE n % 2 = 0;

INSERT INTO repair SELECT fault_id, repaired_on FROM follow_up WHERE repaired_on IS NOT NULL;

INSERT INTO follow_up_event (fault_id, at, actor, action, detail, note)
SELECT fault_id, now(), 'admin', 'assign', assignee, '' FROM follow_up;
