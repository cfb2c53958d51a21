"""A private /opt/ml with no Docker and no root, and an end to every process that a host starts."""
