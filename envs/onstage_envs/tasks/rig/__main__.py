"""A rig that one actor has started for itself. It prints its port."""

from onstage_envs.tasks.rig.bench import Flaws, listening, run
from onstage_envs.tasks.rig.plants import PLANTS
from onstage_protos.runtime.processes import adopt, real_time_priority

if __name__ == "__main__":
    plant = PLANTS[adopt()["plant"]]()
    # Below the control loop, since real hardware never takes a core from that.
    with listening(None) as line, real_time_priority(main=1):
        print(line.port, flush=True)
        for _ in run(plant, line, Flaws()):
            pass
