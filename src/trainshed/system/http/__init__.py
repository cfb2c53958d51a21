"""Serving HTTP: the set-up, limits and access checks that the endpoint, the API server and the page share."""
