"""Read one epoch of TFRecords, and report the peak resident sizes of the agent that fed it and of this reader."""

from pathlib import Path

from trainshed_job.pipes import PipeChannel

size = sum(map(len, PipeChannel("train", "TFRecord")))
print(f"RESULT {size / 1e9} GB read")
for name, process in (("agent", "1"), ("reader", "self")):
    kibibytes = int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0])
    print(f"RESULT {kibibytes * 1024 / 1e6} MB in the {name}")
