"""Run by Reverb's own interpreter: reads `ours` and writes `theirs` with the official client."""

import json
import sys

import numpy as np
import reverb

client = reverb.Client(sys.argv[1])
samples = client.sample("ours", 3, emit_timesteps=False)
read = [
    {"priority": s.info.priority, "columns": [[c.dtype.name, c.tolist()] for c in s.data]}
    for s in samples
]

with client.trajectory_writer(num_keep_alive_refs=5) as writer:
    writer.configure(("count",), num_keep_alive_refs=5, max_chunk_length=2)
    for t in range(5):
        writer.append({"count": np.int32(t), "obs": np.full(2, t / 2, np.float32)})
    history = writer.history
    writer.create_item("theirs", 2.5, [history["count"][1:], history["obs"][-1]])
    writer.flush()
with client.writer(max_sequence_length=3, delta_encoded=True) as writer:
    for value in (5, 3, 9):
        writer.append([np.array([value, -value], np.int64)])
    writer.create_item("theirs", 3, 1.0)
print(json.dumps(read))
