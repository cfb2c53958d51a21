"""The web page and the report file, which share their templates."""
