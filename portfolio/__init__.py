"""The domain: buildings, telemetry, analysis, storage and reports."""
