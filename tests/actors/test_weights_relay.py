"""A policy crosses the network once for all the actors of a command."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from harness import SPEC, HandActor, constant_policy, serving, until
from onstage_actors.client.membership import assemble
from onstage_actors.client.shared_weights import SharedWeights
from onstage_actors.process.weights_relay import RelayedWeights, WeightsRelay
from onstage_protos.v1.learner_pb2 import WeightsRequest


def test_many_actors_get_each_policy_from_one_call_until_the_learner_goes(tmp_path):
    with contextlib.ExitStack() as stack:
        with serving(tmp_path / "run") as learner:
            calls, newer_than = [], learner.weights.newer_than
            learner.weights.newer_than = lambda *given: calls.append(given) or newer_than(*given)
            shared = stack.enter_context(contextlib.closing(SharedWeights(learner.address, None)))
            relay = stack.enter_context(contextlib.closing(WeightsRelay(shared)))
            actors = [RelayedWeights(relay.door) for _ in range(6)]
            pool = stack.enter_context(ThreadPoolExecutor(len(actors)))
            ticket = HandActor(learner).join().ticket

            for number in (1, 2, 3):
                request = WeightsRequest(ticket=ticket, have_version=learner.weights.version)
                waiting = [pool.submit(actor, request) for actor in actors[1:]]
                until(lambda number=number: len(calls) == number)
                learner.weights.publish(policy := constant_policy(SPEC, [number]))
                answers = [each.result(60) for each in waiting]
                for pieces in (*answers, actors[0](request)):  # The last one asks late.
                    assert assemble(pieces).policy.to_bytes() == policy.to_bytes()
                assert len(calls) == number
            request = WeightsRequest(ticket=ticket, have_version=learner.weights.version)
        assert actors[0](request) is None
        for actor in actors:
            actor.close()
