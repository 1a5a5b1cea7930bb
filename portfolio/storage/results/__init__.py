"""Reading and writing evidence, faults, models and follow-up."""
