"""Rules for any equipment with a supply fan."""
