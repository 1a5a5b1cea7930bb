"""Air handlers with hydronic coils."""
