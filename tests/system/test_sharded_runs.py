"""Runs on shards that are processes of their own."""

import re
import signal

import psutil
import pytest

from harness import free_address, latest, learns_more, run, status
from hosts import two_hosts


@pytest.mark.long
def test_actors_spread_over_shards_and_the_run_outlives_each_kind_of_death(start):
    addresses = [free_address(), free_address()]
    first, second = (start("replay", "--listen", address) for address in addresses)
    words = ("--actors", 2, "--seconds", 600, "--run-dir", "run", "--replay", *addresses)
    training = start("train", "cartpole", *words)
    learns_more(training)
    children = psutil.Process(training.process.pid).children()
    actors = [child for child in children if "onstage_actors" in child.cmdline()]
    assert (len(actors), len(children)) == (2, 4)  # And the rank, and a Reverb for devices.

    def ports_in_use():
        used = [{link.raddr.port for link in a.net_connections() if link.raddr} for a in actors]
        return [sum(int(address.split(":")[1]) in ports for ports in used) for address in addresses]

    training.until(lambda: min(ports_in_use()) >= 1)
    steps = latest("run", "env_steps")
    first.finish(signal.SIGKILL)
    training.until(lambda: status("run")["shards"] == {addresses[0]: "down", addresses[1]: "up"})
    training.until(lambda: ports_in_use() == [0, 2])
    learns_more(training)

    (reverb,) = psutil.Process(second.process.pid).children()
    reverb.kill()
    second.says("Reverb died")
    learns_more(training)

    assert second.finish(signal.SIGINT) == 0
    training.until(lambda: "No replay shard is up" in status("run")["bottleneck"])
    start("replay", "--listen", addresses[0])
    learns_more(training)
    assert latest("run", "env_steps") > steps
    assert psutil.Process(training.process.pid).children() == children
    assert training.finish(signal.SIGINT) == 0


@pytest.mark.long
def test_snippet_ppo_trains_through_a_shard_on_another_host(start):
    with two_hosts() as (near, far):
        shard = start("replay", "--listen", "0.0.0.0:7700", program=far.onstage)
        named = shard.until(lambda: re.search(r"--replay (\S+)\n", shard.output))[1]
        words = (
            "dash-by-heart",
            "env.level=three-spikes",
            "algo.new_windows=32",
            "--run-dir",
            "run",
            "--replay",
        )

        done = run("learner", *words, "192.0.2.2:7700", "--token", "guess", program=near.onstage)
        assert (done.returncode, "token is wrong" in done.stderr) == (2, True)

        training = start("train", *words, named, program=near.onstage)
        training.until(lambda: latest("run", "algo/route") and latest("run", "algo/best_size"))
        assert training.finish(signal.SIGINT) == 0
        assert named.split("@")[0][-32:] not in training.output
