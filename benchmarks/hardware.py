"""The pendulum rig: how soon it is learned, and how well deadlines are kept meanwhile."""

import argparse
import math
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import onstage
from machine import ONSTAGE, describe, read_curve, spread
from onstage_actors.collect.real_time_priority import keeping_time
from onstage_envs.realtime.rate_keeper import RateKeeper
from onstage_envs.tasks.rig.drivers import PendulumDriver

COACHED_EPISODES = 4
VARIANTS = {
    "alone": [],
    "simulator": ["--actors", "1", "algo.replay_ratio=32", "algo.new_steps=512"],
    "takeovers": [f"device.driver={__file__}:Coached"],
}


class Coached(PendulumDriver):
    """A script takes over for the first episodes: it pumps energy in, and then balances."""

    episodes = 0

    def reset(self):
        self.episodes += 1
        return super().reset()

    def takeover(self):
        if self.episodes > COACHED_EPISODES:
            return None
        if math.cos(self.angle) > 0.9:
            return [-6 * self.angle - self.speed]
        missing = 33 * (1 - math.cos(self.angle)) - self.speed**2 / 2
        return [0.2 * missing * math.copysign(1, self.speed)]


def time_to_learn(
    words: list[str], seed: int, run_dir: Path, window: int = 10
) -> tuple[float, int]:
    """Seconds and real steps until 9 of the last 10 episodes that no script played succeeded."""
    flags = ["--seed", str(seed), "--run-dir", str(run_dir)]
    train = subprocess.Popen([*ONSTAGE, "train", "rig", *words, *flags], stderr=subprocess.DEVNULL)
    skipped, found = COACHED_EPISODES * ("Coached" in "".join(words)), (math.inf, 0)
    while train.poll() is None and found[0] == math.inf:
        time.sleep(1)
        outcomes: list[int] = []
        metrics = run_dir / "metrics.jsonl"
        for row in read_curve(metrics) if metrics.exists() else ():
            if row["real/episodes"] > len(outcomes):  # The rate is of the last 20.
                total = round(row["real/success_rate"] * min(20, row["real/episodes"]))
                outcomes.append(total - sum(outcomes[-19:]))
                if sum(outcomes[skipped:][-window:]) >= 0.9 * window:
                    found = row["time"], row["real/steps"]
                    break
    train.send_signal(signal.SIGTERM)
    train.wait()
    return found


def learn(args: argparse.Namespace) -> None:
    print("| | seconds | real steps | success rate then, on the rig |\n|---|---|---|---|")
    for name in args.variants:
        results, rates = [], []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as run_dir:
                results.append(time_to_learn(VARIANTS[name], seed, Path(run_dir)))
                scored = onstage.evaluate(run_dir, episodes=5, device={"driver": "pendulum"})
                rates.append(scored["success_rate"])
        seconds, steps = zip(*results, strict=True)
        print(
            f"| {name} | {spread(seconds)} | {spread(steps)} | {spread(rates, '.1f')} |", flush=True
        )


def empty_loop(hz: float, seconds: float) -> float:
    """The share of ticks that a loop with nothing in it misses."""
    rate_keeper, ticks, late = RateKeeper(hz), 0, 0
    with keeping_time():
        while ticks < hz * seconds:
            time.sleep(max(0, rate_keeper.left()))
            due = rate_keeper.take()
            ticks, late = ticks + due, late + max(0, due - 1)
    return late / ticks


def deadlines(args: argparse.Namespace) -> None:
    print("| Hz | ticks | late | an empty loop, meanwhile | jitter p99, ms | learner busy |")
    print("|---|---|---|---|---|---|")
    for hz in args.rates:
        with tempfile.TemporaryDirectory() as run_dir:
            words = [f"device.hz={hz}", f"env.episode_length={6 * hz}", "algo.warm_up=64"]
            flags = ["--seconds", str(args.seconds + 5), "--run-dir", run_dir]
            # Enough to keep the learner busy on both cores.
            load = ["algo.hidden=[256,256]", "run.threads=2"]
            command = [*ONSTAGE, "train", "rig", *words, *load, *flags]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL):
                time.sleep(5)
                floor = empty_loop(hz, args.seconds)
            row = read_curve(Path(run_dir, "metrics.jsonl"))[-1]
        ticks, busy = row["real_time/ticks"], row["learner_seconds/update"] / row["time"]
        cells = f"{row['real_time/late_ticks'] / ticks:.3%}", f"{floor:.3%}"
        jitter = 1000 * row["devices/jitter_p99"]
        print(f"| {hz} | {ticks:,} | {' | '.join(cells)} | {jitter:.2f} | {busy:.0%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("learn", "deadlines"))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rates", nargs="+", type=int, default=[50, 500, 1000])
    parser.add_argument("--seconds", type=int, default=120, help="at each rate")
    arguments = parser.parse_args()
    print(f"On {describe()}:\n")
    {"learn": learn, "deadlines": deadlines}[arguments.what](arguments)
