"""The warm start. A *standby* is a process of a job's Python that has loaded a framework, and forks for each rank.

    standby.py     its life: load, then answer agents until nobody claims it
    loading.py     imports the framework, and notes all that the import depended on
    takeover.py    moves a fork into a host's sandbox, and makes it the process that the agent would have started
    trial.py       watches the script until it imports the framework, and gives up if a cold start could differ
    randomness.py  seeds a fork afresh
    script.py      runs the script, and ends it, as `python` does
    audit.py, library.py, messages.py    their access to Python's events, to native/warm, and to the agent

The other side is in `trainshed.runtimes.warm` and `trainshed.agent.warm_start`.
"""
