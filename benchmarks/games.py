"""Self-play against players that search, and PPO's time to MADDPG's return on `spread`."""

import argparse
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import onstage
from machine import ONSTAGE, describe, read_curve

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]

Marks = frozenset[int]


def train(run_dir: str, *words: object) -> dict:
    command = [*ONSTAGE, "train", *map(str, words), "--run-dir", run_dir]
    subprocess.run(command, stderr=subprocess.DEVNULL, check=True)
    return read_curve(Path(run_dir, "metrics.jsonl"))[-1]


def free_squares(mine: Marks, theirs: Marks) -> list[int]:
    """None once the player who has just moved has a line."""
    if any(theirs.issuperset(line) for line in LINES):
        return []
    return sorted(set(range(9)) - mine - theirs)


@functools.cache
def value(mine: Marks, theirs: Marks) -> int:
    """To the player who is to move, with perfect play."""
    if moves := free_squares(mine, theirs):
        return max(-value(theirs, mine | {move}) for move in moves)
    return -any(theirs.issuperset(line) for line in LINES)


def outcomes(policy: onstage.Policy, mine: Marks, theirs: Marks, perfect: bool) -> list[int]:
    """Of every game from here on, with the policy to move, against all moves or all best ones."""
    if not (moves := free_squares(mine, theirs)):
        return [value(mine, theirs)]
    board = np.int8([[square in mine, square in theirs] for square in range(9)]).reshape(3, 3, 2)
    mine |= {int(policy({"observation": board, "action_mask": np.isin(range(9), moves)}))}
    if not (replies := free_squares(theirs, mine)):
        return [-value(theirs, mine)]
    if perfect:
        replies = [move for move in replies if -value(mine, theirs | {move}) == value(theirs, mine)]
    return [end for move in replies for end in outcomes(policy, mine, theirs | {move}, perfect)]


def tic_tac_toe(run_dir: str, seed: int, args: argparse.Namespace) -> str:
    words = "pettingzoo.classic.tictactoe_v3:env", "--seconds", args.seconds or 180
    last, empty = train(run_dir, *words, "--seed", seed, *args.settings), Marks()
    first, second = (onstage.load_policy(run_dir, f"player_{n}") for n in (1, 2))
    cells = [f"{last['env_steps']:,} steps"]
    for name, perfect in (("perfect play", True), ("any moves", False)):
        games = outcomes(first, empty, empty, perfect)
        for opening in range(9):  # Every opening is a draw, and so a best move.
            games += outcomes(second, empty, Marks([opening]), perfect)
        cells.append(f"loses {games.count(-1)} of all {len(games)} games against {name}")
    return ", ".join(cells)


def play_connect_four(policies: list[onstage.Policy], side: int, seed: int) -> float:
    """The policy's score in one game against OpenSpiel's MCTS, with random rollouts."""
    import pyspiel  # From `pip install open_spiel`.

    game = pyspiel.load_game("connect_four")
    search = pyspiel.MCTSBot(
        game,
        pyspiel.RandomRolloutEvaluator(1, seed),
        uct_c=2,
        max_simulations=100,
        max_memory_mb=1000,
        solve=True,
        seed=seed,
        verbose=False,
    )
    state, board = game.new_initial_state(), np.zeros((6, 7, 2), np.int8)
    while not state.is_terminal():
        mover = state.current_player()
        if mover == side:
            mask = np.isin(range(7), state.legal_actions())
            column = int(policies[side]({"observation": board, "action_mask": mask}))
        else:
            column = search.step(state)
        board[5 - board[:, column].sum(), column, int(mover != side)] = 1
        state.apply_action(column)
    return (state.returns()[side] + 1) / 2


def connect_four(run_dir: str, seed: int, args: argparse.Namespace) -> str:
    words = "connect-four", "--seconds", args.seconds or 900
    last = train(run_dir, *words, "--seed", seed, *args.settings)
    policies = [onstage.load_policy(run_dir, f"player_{n}") for n in (0, 1)]
    scores = [play_connect_four(policies, game % 2, game) for game in range(1000)]
    margin = 1.96 * np.std(scores) / np.sqrt(len(scores))
    return f"{last['env_steps']:,} steps, score {np.mean(scores):.3f} +/- {margin:.3f}"


def spread(run_dir: str, seed: int, args: argparse.Namespace) -> str:
    words = "spread-ppo", "--seconds", args.seconds or 600
    last = train(run_dir, *words, "--seed", seed, *args.settings)
    score = onstage.evaluate(run_dir, episodes=1000)["return_mean"]
    return f"{last['env_steps']:,} steps, evaluated return {score:.2f}"


if __name__ == "__main__":
    cases = {"tic-tac-toe": tic_tac_toe, "connect-four": connect_four, "spread": spread}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=cases)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--seconds", type=int)
    arguments = parser.parse_args()
    print(f"On {describe()}:\n")
    for number in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            print(f"seed {number}: {cases[arguments.what](folder, number, arguments)}", flush=True)
