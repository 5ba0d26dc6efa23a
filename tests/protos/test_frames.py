"""Images are packed without loss, and a frame is kept once whoever stacked it."""

import struct
import tracemalloc

import cramjam
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation

from frame_parts import CAMERA, FRAME_BYTES, WRIST, stacked_snippets
from harness import make_snippets
from onstage_protos.data import frames
from onstage_protos.data.snippets import MalformedError, decode, encode, to_columns
from onstage_protos.v1.replay_pb2 import InsertRequest

STEPS, EPISODE = 40, 9


class Static(gymnasium.Env):
    """Frames of noise, which no compression shrinks."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.observation_space.seed(0)
        self.bytes_shown = 0

    def _frame(self):
        frame = self.observation_space.sample()
        self.bytes_shown += frame.nbytes
        return frame

    def reset(self, seed=None, options=None):
        self._steps = 0
        return self._frame(), {}

    def step(self, action):
        self._steps += 1
        return self._frame(), 0.0, self._steps == EPISODE, False, {}


def round_trip(column):
    packed, out = frames.pack_frames(column), np.empty_like(column)
    frames.unpack_frames(packed, out)
    np.testing.assert_array_equal(out, column)
    return len(packed)


@pytest.mark.parametrize("padding", ["reset", "zero"])
@pytest.mark.parametrize("shape", [(42, 42), (42, 42, 1), (30, 35, 3), (3, 30, 35)])
def test_gymnasiums_stacks_take_the_room_of_their_frames(shape, padding):
    env = FrameStackObservation(Static(shape), 4, padding_type=padding)
    seen, over = [], True
    while len(seen) < STEPS:
        obs, _, over, *_ = (env.reset()[0], 0, False) if over else env.step(0)
        seen.append(obs)
    assert round_trip(np.array(seen)) < 1.04 * env.unwrapped.bytes_shown


@pytest.mark.long
@pytest.mark.parametrize("shape", [(42, 42, 1), (30, 35, 3), (3, 30, 35), (42, 42)])
def test_stable_baselines3s_stacks_take_the_room_of_their_frames(shape):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    static = Static(shape)
    env = VecFrameStack(DummyVecEnv([lambda: static]), 4)
    seen = [env.reset()[0].copy(), *(env.step([0])[0][0].copy() for _ in range(STEPS))]
    assert round_trip(np.array(seen)) < 1.04 * static.bytes_shown


@pytest.mark.long
@pytest.mark.parametrize("gray", [True, False])
def test_envpools_pong_takes_a_few_hundred_bytes_a_step(gray):
    import envpool

    env = envpool.make_gymnasium("Pong-v5", num_envs=1, seed=0, gray_scale=gray)
    env.reset()
    actions = np.random.default_rng(0).integers(6, size=(100, 1))
    seen = np.array([env.step(action)[0][0] for action in actions])[-33:]
    assert seen.shape == (33, 4 if gray else 12, 84, 84)
    assert round_trip(seen) < 32 * (200 if gray else 500)


@pytest.mark.parametrize(
    "shape", [(32, 32), (3, 21, 21), (21, 21, 3), (1, 1, 1025), (1025, 1, 1, 1), (2, 3, 5, 7, 11)]
)
@pytest.mark.parametrize("values", [1, 2, 256])
def test_images_that_are_not_stacks_come_back_unchanged_and_hardly_larger(shape, values):
    column = np.random.default_rng(0).integers(values, size=(5, *shape), dtype=np.uint8)
    assert round_trip(column) < 1.03 * column.nbytes


def test_snippets_with_no_images_are_not_even_copied():
    snippets = make_snippets(2)
    assert frames.pack(snippets) is snippets
    assert frames.unpack(snippets, snippets.dtype) is snippets


def test_the_images_in_a_dict_cross_the_wire_once_and_unchanged():
    sent = stacked_snippets(3)
    sent["sequence"] = 0
    request = InsertRequest.FromString(InsertRequest(columns=encode(sent)).SerializeToString())
    assert request.ByteSize() < 1.1 * 3 * 2 * 36 * FRAME_BYTES
    received = frames.unpack(decode(request.columns, sent.dtype), sent.dtype)
    np.testing.assert_equal(to_columns(received), to_columns(sent))


def camera_of(columns):
    return next(column for column in columns if column.name == CAMERA)


def test_a_sender_may_leave_its_images_whole():
    sent = stacked_snippets(2)
    columns = encode(sent)
    camera_of(columns).ClearField("packed")
    camera_of(columns).data = sent[CAMERA].tobytes()
    assert decode(columns, sent.dtype)[CAMERA].tolist() == frames.pack(sent)[CAMERA].tolist()


def test_a_run_with_float_images_takes_an_actors_packed_ones():
    sent = stacked_snippets(2)
    own = sent.dtype
    wide = np.dtype([(n, ("f4", own[n].shape) if n == WRIST else own[n]) for n in own.names])
    received = frames.unpack(decode(encode(sent), wide), wide)
    for name in (CAMERA, WRIST):
        np.testing.assert_array_equal(received[name], sent[name])


def forged(count=1, index=0, frame_bytes=FRAME_BYTES, shape=(33, 4, 24, 24)):
    """As docs/formats.md has it."""
    content = np.full(33 * 4, index, "<u4").tobytes() + b"\7" * frame_bytes
    return struct.pack("<6I", 4, *shape, count) + bytes(cramjam.zstd.compress(content, level=1))


def received_with(packed):
    sent = stacked_snippets(1)
    columns = encode(sent)
    camera_of(columns).packed[:] = packed
    return frames.unpack(decode(columns, sent.dtype), sent.dtype)


def test_frames_that_were_packed_by_the_manual_are_read():
    assert (received_with([forged()])[CAMERA] == 7).all()


@pytest.mark.parametrize(
    ("packed", "message"),
    [
        ([], "has 0 bytes"),
        ([forged(), forged()], "one packed image for each snippet"),
        ([b""], "not of the shape"),
        ([forged(shape=(33, 24, 24, 4))], "not of the shape"),
        ([forged(count=0)], "has 0 frames"),
        ([forged(count=2**32 - 1)], "has 4294967295 frames"),
        ([forged(count=2)], "do not decompress"),
        ([forged()[:-3]], "do not decompress"),
        ([forged() + b"more"], "do not decompress"),
        ([forged() + bytes(5000)], "larger packed"),
        ([forged(index=1)], "a frame that is not there"),
    ],
)
def test_malformed_frames_are_refused(packed, message):
    with pytest.raises(MalformedError, match=message):
        received_with(packed)


def test_only_an_image_may_be_packed():
    sent = stacked_snippets(1)
    columns = encode(sent)
    columns[0].data = b""
    columns[0].packed.append(forged())
    with pytest.raises(MalformedError, match="'version' is not one packed image"):
        decode(columns, sent.dtype)


def test_frames_that_would_decompress_to_far_more_are_refused_with_no_room_made_for_them():
    bomb = forged(count=100, frame_bytes=64 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(MalformedError, match="do not decompress"):
            received_with([bomb])
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_a_requests_limit_is_on_what_it_unpacks_to():
    sent = stacked_snippets(1)
    columns = encode(np.repeat(frames.pack(sent), (33 << 20) // sent.itemsize))
    with pytest.raises(MalformedError, match="1 snippet to 32 MiB"):
        decode(columns, sent.dtype)
