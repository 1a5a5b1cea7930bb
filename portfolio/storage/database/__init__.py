"""The SQL engine and schema."""
