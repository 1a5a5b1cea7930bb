"""The two-stage analysis pipeline."""
