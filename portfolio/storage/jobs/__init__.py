"""The job queue and its leases."""
