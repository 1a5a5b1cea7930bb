"""The routes of the web app, one module for each group of pages."""
