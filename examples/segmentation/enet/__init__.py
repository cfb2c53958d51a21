"""ENet, by Paszke, Chaurasia, Kim and Culurciello (2016)."""
