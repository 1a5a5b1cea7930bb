"""The job kinds, their runner and their scheduler."""
