"""CSV as people save it, turned into the plain rows that a model takes. The first lines decide how a file is read."""
