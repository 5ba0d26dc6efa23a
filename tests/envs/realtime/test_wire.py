"""The wire protocol, and real rigs in processes of their own."""

import json
import os
import random
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import onstage
from harness import ROOT, constant_policy, latest, run, succeed
from onstage_envs.realtime.switches import Switches
from onstage_envs.realtime.wire.frames import Decoder, Flag, Frame, Kind, is_newer
from onstage_envs.realtime.wire.line import Line
from onstage_envs.registry import parse_env
from onstage_envs.tasks.rig.firmware import Firmware
from onstage_envs.tasks.rig.plants import Pendulum

COMMAND = Frame(Kind.COMMAND, 0xC001, bytes.fromhex("6400 0000003f"))
PENDULUM = "device.driver=pendulum", "device.name=pendulum", "device.stale_seconds=1"


@pytest.fixture(autouse=True)
def _a_policy():
    spec = parse_env({"id": "swing-up"}).build(1).spec
    Path("policy").write_bytes(constant_policy(spec, [0.5]).to_bytes())


def test_the_manuals_example_is_what_is_sent():
    assert f"`{COMMAND.encode().hex(' ')}`" in (ROOT / "docs" / "wire-protocol.md").read_text()


def test_frames_survive_any_split_and_any_damage_costs_only_the_frames_that_it_touches():
    dice = random.Random(0)
    for _ in range(300):
        sent = [Frame(2, i, bytes(dice.choices(b"\xc0\xdb\xdc\xdd\x00a", k=9))) for i in range(3)]
        first, middle, last = (bytearray(frame.encode()) for frame in sent)
        place = dice.randrange(1, len(middle) - 1)
        middle[place : place + 1] = dice.choice([b"", dice.randbytes(5000), [middle[place] ^ 4]])
        stream, decoder, split = bytes(first + middle + last), Decoder(), dice.randrange(60)
        found = decoder.feed(stream[:split]) + decoder.feed(stream[split:])
        # An escape that loses its second byte can still mean the same.
        assert found == ([sent[0], sent[2]] if decoder.bad else sent)


def test_numbers_go_round():
    assert [is_newer(n, 65535) for n in (0, 65535, 65534, 100)] == [True, False, False, True]


def test_the_firmware_needs_a_hello_ignores_old_commands_and_stops_when_the_lease_ends():
    firmware = Firmware(plant := Pendulum(), 0, np.random.default_rng(0))
    assert firmware.answer(COMMAND, 0) is None
    firmware.answer(Frame(Kind.HELLO, 0xC000), 0)
    assert not firmware.answer(COMMAND, 0).payload[0] & Flag.STOPPED
    firmware.keep_time(0.099)
    assert plant.data.ctrl == 0.5
    firmware.keep_time(0.101)
    assert plant.data.ctrl == 0
    assert firmware.answer(COMMAND, 0.2) is None
    assert firmware.answer(COMMAND._replace(number=0xC002), 0.2).payload[0] & Flag.STOPPED
    firmware.answer(Frame(Kind.STOP, 0xC003), 0.2)
    firmware.answer(COMMAND._replace(number=0xC004), 0.2)
    firmware.answer(Frame(Kind.POLL, 0xC005, COMMAND.payload[:2]), 0.29)
    firmware.keep_time(0.35)
    assert plant.data.ctrl == 0.5


def test_a_device_that_has_stopped_itself_is_not_started_again(start):
    rig, port = start_rig(start, "tty")
    actor = start("actor", "--policy", "policy", *PENDULUM, port, "device.stale_seconds=30")
    rig.says("Running")
    actor.process.send_signal(signal.SIGSTOP)
    rig.says("the heartbeat was lost")
    actor.process.send_signal(signal.SIGCONT)
    actor.says("It stays so until")
    assert rig.output.count("Running") == 1


def start_rig(start, port, *flags):
    rig = start("rig", "pendulum", "--port", port, *flags)
    rig.says("device.port=")
    return rig, rig.output.split()[1]


@pytest.mark.parametrize("port", ["tty", "udp://127.0.0.1:0"])
def test_after_kill_9_the_device_stops_itself(port, start):
    rig, port = start_rig(start, port)
    actor = start("actor", "--policy", "policy", *PENDULUM, port)
    rig.until(lambda: rig.output.endswith("Running.\n"))
    actor.finish(signal.SIGKILL)
    rig.until(lambda: rig.output.endswith("Stopped: the heartbeat was lost.\n"))


def test_unplugged_it_is_stopped_and_plugged_in_again_it_waits_to_be_cleared(start):
    rig, port = start_rig(start, "tty")
    actor = start("actor", "--policy", "policy", *PENDULUM, port)
    rig.says("Running")
    rig.finish(signal.SIGKILL)
    actor.says("is stopped: it gave no reading for 1 s (tty: ")
    rig, _ = start_rig(start, "tty")
    assert "no reading" in Switches("pendulum").latched()
    assert "Running" not in rig.output
    succeed("device", "clear", "pendulum")
    rig.says("Running")
    assert actor.finish(signal.SIGTERM) == 0
    assert "Running" not in rig.output.splitlines()[-1]


def test_garbage_on_the_line_is_thrown_away_and_nothing_but_garbage_stops_it():
    ours, theirs = os.openpty()
    firmware, decoder, dice = (
        Firmware(Pendulum(), 0, np.random.default_rng(0)),
        Decoder(),
        random.Random(0),
    )
    kinds = []

    def serve():
        while True:
            for frame in decoder.feed(os.read(ours, 4096)):
                kinds.append(frame.kind)
                answer = firmware.answer(frame, 0)
                sound = answer and kinds.count(Kind.COMMAND) < 20
                os.write(ours, dice.randbytes(40) + (answer.encode() if sound else b""))

    threading.Thread(target=serve, daemon=True).start()
    words = *PENDULUM, f"device.port={os.ttyname(theirs)}"
    said = succeed("actor", "--policy", "policy", "--seconds", 4, *words).stderr
    assert "garbled messages have been thrown away" in said
    assert "is stopped: it gave no reading for 1 s (only garbage comes)" in said
    assert 20 <= kinds.count(Kind.COMMAND) <= 20 + 52
    assert kinds[-1] == Kind.STOP


def test_a_burst_larger_than_the_ports_buffer_arrives_whole():
    ours, theirs = os.openpty()
    line, burst = Line(os.ttyname(theirs), 115200), random.Random(0).randbytes(50_000)
    threading.Thread(target=os.write, args=(ours, burst), daemon=True).start()
    received = b""
    while len(received) < len(burst) and (more := line.receive(5)):
        received += more
    line.close()
    assert received == burst


def test_the_doctor_reports_the_round_trip_and_never_turns_the_motors_on(start):
    rig, port = start_rig(start, "udp://127.0.0.1:0", "--delay-ms", 10, "--drop", 0)
    rows = [line.split() for line in run("doctor", port, "device.hz=10").stdout.splitlines()]
    assert rows[2][0] == "10" and float(rows[2][3]) >= 20
    assert "Running" not in rig.output


def test_a_port_that_is_not_there_or_is_silent_is_named():
    with pytest.raises(onstage.InputError, match="can't open nowhere: No such file"):
        onstage.WireDriver("nowhere")
    done = run("doctor", f"device.port={os.ttyname(os.openpty()[1])}")
    assert (done.returncode, "no device answers" in done.stderr) == (2, True)


def test_a_joystick_policy_from_simulation_walks_the_quadruped_rig():
    policy = ROOT / "tests" / "samples" / "joystick-1" / "policy.safetensors"
    words = "device.driver=quadruped", "device.port=rig", "device.stale_seconds=2"
    done = succeed("actor", "--policy", policy, *words, "env.episode_length=150", "--episodes", 1)
    summary = json.loads(done.stdout)
    assert (summary["fall_rate"], summary["length_mean"]) == (0, 150)
    assert summary["velocity_error"] < 0.25  # Standing still gives 0.4.


@pytest.mark.long
def test_the_quadruped_rig_trains_from_its_own_steps_and_the_policy_keeps_its_limits():
    quick = ("env.episode_length=40", "algo.warm_up=64", "device.stale_seconds=2")
    succeed("train", "rig-quadruped", *quick, "--steps", 256, "--run-dir", "run")
    assert latest("run", "algo/gradient_steps") > 0
    words = "device.driver=quadruped", "device.port=rig", "device.stale_seconds=2"
    done = succeed("actor", "--policy", "run", *words, "env.episode_length=20", "--episodes", 1)
    assert '"action_high": [0.6]' in done.stderr
    assert 0 < json.loads(done.stdout)["return_mean"] < 20 / 50
