"""Queries, figures, the report and the digest. No HTTP."""
