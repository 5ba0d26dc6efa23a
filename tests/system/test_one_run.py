"""An actor and its spool belong to one run, and give it the action that it is to learn from."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

import onstage
from harness import PATIENCE, constant_policy, free_address, serving, until
from onstage_actors.hardware.spool_files import read_spooled
from onstage_actors.process.actor_thread import ActorThread
from onstage_protos.rpc.addresses import Address
from onstage_protos.runtime.folders import state_folder
from toy_devices import CART_SPEC, Cart, driving

SIMULATOR = "toy_devices:simulated_cart"
POLICY = constant_policy(CART_SPEC, [0.5])


@pytest.fixture
def address():
    return Address.parse(free_address())


@contextlib.contextmanager
def run_at(address, folder, *words):
    """An off-policy run that takes steps, and saves none, so that they all stay spooled."""
    with serving(Path(folder), "algo.name=sac", *words, what=SIMULATOR, listen=address) as learner:
        learner.service.spool_kept = lambda _: 0
        learner.weights.publish(POLICY)
        yield learner


def spooled(folder):
    parts = [read_spooled(file).snippets for file in sorted(folder.rglob("*.safetensors"))]
    return np.concatenate(parts)


def steps_taken(learner):
    return learner.intake.gateway.steps


def test_a_device_gives_a_new_run_nothing_and_its_own_run_gets_every_step_later(address):
    cart = Cart()
    with contextlib.ExitStack() as stack:
        with run_at(address, "old") as old:
            actor = stack.enter_context(driving(cart, address, when_away="continue"))
            until(lambda: steps_taken(old))
        with run_at(address, "new") as new:
            assert "another run is at" in str(actor.exception(PATIENCE))
            assert (new.service.spec, cart.calls[-1][0]) == (None, "stop")
    made = int(spooled(state_folder())["valid"].sum())
    assert made >= cart.writes - 1

    with run_at(address, "new") as new:
        with driving(another := Cart(), address):
            until(lambda: steps_taken(new))
        assert steps_taken(new) <= another.writes
    elsewhere = Address.parse(free_address())
    with run_at(elsewhere, "old") as old, driving(Cart(), elsewhere, wait_for_person=True):
        until(lambda: steps_taken(old) == made)


@pytest.mark.parametrize(
    ("what", "words"),
    [("Pendulum-v1", ()), ("dash-live", ("env.level=three-spikes",))],
    ids=["simulated", "real-time"],
)
def test_an_actor_follows_its_run_through_a_resume_and_joins_no_other(address, what, words):
    def serve(folder):
        return serving(Path(folder), "actor.envs=1", *words, what=what, listen=address)

    actor = ActorThread(address, None, {})
    try:
        for _ in range(2):
            with serve("old") as old:
                until(lambda: actor.tend() or old.service.spec)
        with serve("new") as new:
            with pytest.raises(onstage.InputError, match="another run is at"):
                until(actor.tend)
            assert new.service.spec is None
    finally:
        actor.stop()


def test_steps_that_name_no_run_are_kept_until_the_user_says_where_they_go(address, capfd):
    Path("policy").write_bytes(POLICY.to_bytes())
    folder = state_folder() / "spool" / f"Cart@{address.host}-{address.port}"
    device = {"stale_seconds": 30}
    onstage.run_device(Cart(), policy="policy", record=folder, episodes=1, device=device)
    with run_at(address, "run") as learner:
        with driving(Cart(), address, wait_for_person=True):
            until(lambda: learner.service.spec)
        assert (steps_taken(learner), spooled(folder)["valid"].sum()) == (0, 50)
        assert f"device.spool={folder} device.adopt_spool=true" in capfd.readouterr().err
        with driving(Cart(), address, wait_for_person=True, spool=str(folder), adopt_spool=True):
            until(lambda: steps_taken(learner) == 50)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_learner_gets_the_sample_and_a_critic_also_what_a_person_did(address, algorithm):
    with run_at(address, "run", f"algo.name={algorithm}") as learner:
        with driving(cart := Cart(coach=(10, 15)), address, slew=20, action_high=1):
            until(lambda: learner.intake.store.sizes()["real"])
        stored = learner.intake.store.draw("real", 1, learner.service.dtype).snippets[0]
    valid = stored["valid"]
    applied = spooled(state_folder())["action"][..., 0]
    assert applied[0] == pytest.approx(np.array(cart.written()[:32]) / 10, abs=1e-6)
    if algorithm == "sac":
        kept = spooled(state_folder())[stored["spool_number"]]
        as_applied = kept["taken_over"] | kept["late"]
        assert (stored["action"][as_applied] == kept["action"][as_applied]).all()
        assert (stored["action"][~as_applied] == kept["sampled_action"][~as_applied]).all()
        assert (stored["action"] != kept["action"])[valid].any()
    else:
        assert stored["action"][valid] == pytest.approx(0.5)
        assert stored["log_prob"][valid].min() > 0  # The policy is very narrow.
