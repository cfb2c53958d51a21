"""What a host or a model's worker sees of the machine, with no Docker and no root: /opt/ml, /tmp, names and ports."""
