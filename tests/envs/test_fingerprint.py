"""Which changes to a global set an env apart from a fresh import of it."""

import array
import datetime
import decimal
import time

import mujoco
import numpy as np
import pytest
import torch

from onstage_envs.adapters.fingerprint import fingerprint


def of(value):
    return fingerprint(value)["its factory"]


def model(gravity):
    return mujoco.MjModel.from_xml_string(f'<mujoco><option gravity="0 0 {gravity}"/></mujoco>')


def network(seed):
    layers = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
    torch.nn.init.constant_(layers[0].weight, seed)
    return layers


@pytest.mark.parametrize(
    "make",
    [
        model,
        network,
        decimal.Decimal,
        lambda n: datetime.date(2020, 1, n),
        lambda n: array.array("f", [n]),
    ],
)
def test_a_librarys_object_counts_by_its_value(make):
    assert of(make(1)) == of(make(1)) != of(make(2))


def test_readings_of_the_clock_and_random_generators_count_for_nothing():
    def at_import(ago):
        return {"started": time.time() - ago, "random": np.random.RandomState(ago)}

    assert of(at_import(1)) == of(at_import(60))
