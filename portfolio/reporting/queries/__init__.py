"""The database reads behind the pages, the report and the digest.

Each query reads one day, one building or one machine through an index and returns a bounded number of rows,
so its cost grows little with the fleet or its history. The exceptions are a search of fault sentences and
`trends`, which the web app caches.
"""
