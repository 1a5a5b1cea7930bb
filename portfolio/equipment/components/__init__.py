"""Points, rules and costs that several equipment types share."""
