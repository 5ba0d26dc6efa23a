"""Run an exported Pendulum policy with no Onstage at all.

onstage train examples/pendulum.yaml --run-dir runs/pendulum
onstage export runs/pendulum --onnx pendulum.onnx
pip install onnxruntime
python examples/run_onnx.py pendulum.onnx
"""

import sys

import gymnasium
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
env = gymnasium.make("Pendulum-v1", g=9.81)
observation, _ = env.reset(seed=0)
for _ in range(200):
    (actions,) = session.run(["action"], {"observation": observation[None]})
    observation, *_ = env.step(actions[0])
print(f"The tip ends at {observation[0]:.0%} of its full height.")
