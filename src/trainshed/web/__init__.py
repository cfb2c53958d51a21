"""The web page and the report file: two faces on the client, from the same templates."""
