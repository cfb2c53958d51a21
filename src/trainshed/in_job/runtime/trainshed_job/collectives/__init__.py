"""One core of collectives, on NumPy arrays and MPI, behind every framework's face.

`world` is the way in. An operation is described (`operations`), matched with its peers on the other ranks
(`scheduler`), and carried out over shared memory or the network (`transport`).
"""
