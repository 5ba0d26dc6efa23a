"""What makers' robots learn, and whether their exported policies walk in the makers' own scenes.

Runs go one at a time. A `joystick` policy is also exported, and examples/drive_quadruped.py drives
the robot's file with it: forward, backward, sideways and in an arc, for 10 s each.
A `terrain` policy is tested on stairs instead.
"""

import argparse
import math
import runpy
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import onstage
from machine import ONSTAGE, describe, read_curve
from onstage.config.sources import resolve

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "drive_quadruped.py"
COMMANDS = ((0.5, 0, 0), (-0.4, 0, 0), (0, 0.3, 0), (0.4, 0, 0.3))
DRIVE_SECONDS = 10
STAIRS_DIFFICULTY = 0.89
"""The first row whose risers are over 10 cm for a Go2."""
FIGURES = ("velocity_error", "yaw_error", "fall_rate", "success_rate", "apex_mean")


def deploy(run_dir: Path, scene: Path) -> str:
    """The distance along each command, as a share of the commanded distance."""
    onnx, drive, shares = run_dir / "policy.onnx", runpy.run_path(str(EXAMPLE))["drive"], []
    onstage.export(run_dir, onnx)
    for command in COMMANDS:
        # It sets off towards -x, since some scenes have obstacles the other way.
        heading = math.pi - math.atan2(command[1], command[0]) - command[2] * DRIVE_SECONDS / 2
        result = drive(str(onnx), str(scene), list(command), DRIVE_SECONDS, heading)
        wanted = DRIVE_SECONDS * np.array(command[:2])
        share = result["travel"][:2] @ wanted / (wanted @ wanted)
        shares.append("fell" if result["fell"] else f"{share:.0%}")
    return ", ".join(shares)


def climb(run_dir: Path, episodes: int) -> str:
    rates = []
    for kind in ("stairs_up", "stairs_down"):
        env = {"types": kind, "difficulty": STAIRS_DIFFICULTY}
        result = onstage.evaluate(run_dir, episodes=episodes, env=env)
        rates.append(f"{kind} {result['success_rate']:.0%}")
    return ", ".join(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="+", help="files or names, and key=value for all")
    parser.add_argument("--preset", default="joystick")
    parser.add_argument("--seconds", default="180")
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs in")
    args = parser.parse_args()
    settings = [word for word in args.robots if "=" in word]
    print(f"`{args.preset}` for {args.seconds} s on {describe()}:\n")
    print("| robot | seed | env steps | evaluated | in its own scene, or on stairs |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for robot in (word for word in args.robots if word not in settings):
            name = "-".join(Path(robot).with_suffix("").parts[-2:])
            scene = resolve(args.preset, {"env": {"robot": robot}}).env.robot_file()
            for seed in args.seeds:
                run_dir = Path(args.keep or scratch, f"{args.preset}-{name}-{seed}")
                flags = ["--seconds", args.seconds, "--seed", seed, "--run-dir", run_dir]
                train = [*ONSTAGE, "train", args.preset, f"env.robot={robot}", *settings, *flags]
                subprocess.run(train, check=True, capture_output=True)
                steps = read_curve(run_dir / "metrics.jsonl")[-1]["env_steps"]
                result = onstage.evaluate(run_dir, episodes=args.episodes)
                figures = ", ".join(f"{key} {result[key]:.3f}" for key in FIGURES if key in result)
                tested = ""
                if args.preset.startswith("joystick"):
                    tested = deploy(run_dir, scene)
                elif args.preset.startswith("terrain"):
                    tested = climb(run_dir, args.episodes)
                print(f"| {name} | {seed} | {steps:,} | {figures} | {tested} |", flush=True)


if __name__ == "__main__":
    main()
