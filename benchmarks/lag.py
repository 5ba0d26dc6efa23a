"""What data that is a few versions old costs PPO, at equal steps.

Both arms run in lockstep. In one, actors are handed the policy of some updates ago.
"""

import argparse
import tempfile
from collections import deque
from types import SimpleNamespace

import onstage
from machine import spread
from onstage.config.sources import read_preset
from onstage_learner.algorithms.ppo.algorithm import PPO
from onstage_learner.algorithms.ppo.settings import PPOSettings


class LateSettings(PPOSettings):
    delay: int = 0

    def build(self, spec, generator, device):
        ppo = PPO(self, spec, generator, device)
        export, past = ppo.policy.export, deque(maxlen=self.delay + 1)
        ppo.policy.export = lambda: past.append(export()) or past[0]
        ppo.result = lambda: SimpleNamespace(export=export)
        return ppo


def evaluated(preset: str, delay: int, seed: int, steps: int) -> float:
    own = read_preset(preset)
    algo = own["algo"] | {"name": f"{__file__}:LateSettings", "delay": delay}
    settings = {"algo": algo, "actor": own["actor"], "run": {"lockstep": True}}
    with tempfile.TemporaryDirectory() as run_dir:
        onstage.train(preset, run_dir=run_dir, steps=steps, seed=seed, quiet=True, **settings)
        return onstage.evaluate(run_dir, episodes=32)["return_mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", nargs="?", default="halfcheetah")
    parser.add_argument("--delays", type=int, nargs="+", default=[0, 4])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=1_000_000)
    args = parser.parse_args()
    print(f"| versions old | `{args.preset}` after {args.steps:,} steps |\n|---|---|")
    for delay in args.delays:
        returns = [evaluated(args.preset, delay, seed, args.steps) for seed in args.seeds]
        print(f"| {delay} | {spread(returns)} |", flush=True)


if __name__ == "__main__":
    main()
