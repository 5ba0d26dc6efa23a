"""CPU time of one preprocessed step of Pong: Onstage's env, ale-py's vector env and EnvPool's."""

import statistics
import time

import ale_py
import envpool
import numpy as np

from onstage_envs.registry import parse_env

ENVS, STEPS, ROUNDS = 8, 60, 5


def build(size):
    ours = parse_env({"id": "PongNoFrameskip-v4", "frame_size": size}).build(ENVS)
    shared = {"num_envs": ENVS, "num_threads": 1, "img_height": size, "img_width": size}
    ale = ale_py.AtariVectorEnv("pong", **shared)
    pool = envpool.make_gymnasium("Pong-v5", **shared)
    ours.reset(0)
    ale.reset(seed=0)
    pool.reset()
    return {"Onstage": ours, "ale-py's vector env": ale, "EnvPool": pool}


def microseconds(env, actions):
    started = time.process_time()
    for action in actions:
        env.step(action)
    return 1e6 * (time.process_time() - started) / actions.size


def main():
    actions = np.random.default_rng(0).integers(6, size=(STEPS, ENVS))
    for size in (84, 42):
        envs = build(size)
        times = {name: [] for name in envs}
        for _ in range(ROUNDS):  # In turns, so that a busy spell hits them alike.
            for name, env in envs.items():
                times[name].append(microseconds(env, actions))
        for name, each in times.items():
            spread = f"{min(each):.0f} to {max(each):.0f}"
            print(f"{size} x {size}, {name}: {statistics.median(each):.0f} us ({spread})")


if __name__ == "__main__":
    main()
