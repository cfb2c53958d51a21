"""The collectives behind Horovod, smdistributed and the sharded tables, on NumPy arrays and MPI.

Start with `world`, which is the `group` of all ranks. An operation is described (`operations`, `allreduce`,
`float_sum`), matched with its peers on the other ranks (`scheduler`), and carried out by a transport: over the network
(`transport`, with `meeting` and `halving`), through one host's memory (`shared_memory`, or in C `compiled`), or with no
other rank (`solo`).
"""
