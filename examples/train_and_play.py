"""Train from Python, then drive Gymnasium's own env with the policy."""

import gymnasium

import onstage

run = onstage.train("CartPole-v1", steps=150_000, algo={"clip": 0.1})
policy = onstage.load_policy(run)

env = gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
steps, over = 0, False
while not over:
    observation, _, terminated, truncated, _ = env.step(policy(observation))
    steps, over = steps + 1, terminated or truncated
print(f"Balanced for {steps} steps.")
