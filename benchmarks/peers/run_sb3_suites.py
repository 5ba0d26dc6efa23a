"""Stable-Baselines3 and sb3-contrib on MinAtar, POPGym and Atari, on the CPU.

--preset has the `recipe`, torch's `threads`, and the kind of `vector` env. The recipes:

- purejaxrl: PureJaxRL's PPO settings for MinAtar, from its examples/brax_minatar.ipynb.
- gymnax: those for MinAtar Breakout in gymnax-blines' agents/Breakout-MinAtar/ppo.yaml.
- zoo-atari: RL Zoo's `atari` entry in hyperparams/ppo.yml, with the network of MinAtar's own
  examples/dqn.py. RL Zoo has no entry for MinAtar.
- zoo-lstm: RL Zoo's tuned RecurrentPPO entry for CartPoleNoVel-v1, in hyperparams/ppo_lstm.yml.
  That is POPGym's PositionOnlyCartPole, with a longer time limit and larger rewards.
- as-onstage: PPO with the network and the settings of Onstage's preset, which --preset has too.
"""

from curve import Curve, recording


def falling(first: float):
    """A schedule that ends at 0, as RL Zoo's `lin_` does."""
    return lambda share_left: first * share_left


def make_envs(curve: Curve, count: int, make=None, **options):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    # With its default way of starting them, each worker would import torch anew.
    kind, arguments = {
        "dummy": (DummyVecEnv, {}),
        "subproc": (SubprocVecEnv, {"start_method": "fork"}),
    }[curve.preset.vector]
    return (make or make_vec_env)(
        curve.task, count, curve.seed, vec_env_cls=kind, vec_env_kwargs=arguments, **options
    )


def convolutions(layers: list, width: int, channels_last: bool) -> dict:
    """The `policy_kwargs` for an encoder that the policy and the critic share."""
    import torch
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class Encoder(BaseFeaturesExtractor):
        def __init__(self, space) -> None:
            blank = self.as_images(torch.zeros(1, *space.shape))
            stack, channels = nn.Sequential(), blank.shape[1]
            for outputs, kernel, stride in layers:
                stack.extend([nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU()])
                channels = outputs
            features = stack.append(nn.Flatten())(blank).shape[1]
            if width:
                stack.extend([nn.Linear(features, width), nn.ReLU()])
            super().__init__(space, width or features)
            self.stack = stack

        @staticmethod
        def as_images(obs: torch.Tensor) -> torch.Tensor:
            return obs.permute(0, 3, 1, 2) if channels_last else obs

        def forward(self, obs: torch.Tensor) -> torch.Tensor:
            return self.stack(self.as_images(obs))

    return {"features_extractor_class": Encoder}


def on_minatar(curve: Curve, envs: int, **settings):
    import minatar.gym
    from stable_baselines3 import PPO

    minatar.gym.register_envs()
    shared = {"n_steps": 128, "n_epochs": 4, "ent_coef": 0.01, "seed": curve.seed, "device": "cpu"}
    return PPO("MlpPolicy", make_envs(curve, envs), **shared, **settings), 10_000_000


def purejaxrl(curve: Curve):
    from torch import nn

    network = {"net_arch": [64, 64], "activation_fn": nn.ReLU}
    return on_minatar(
        curve, 64, batch_size=1024, learning_rate=falling(5e-3), policy_kwargs=network
    )


def gymnax(curve: Curve):
    from torch import nn

    network = {"net_arch": [256, 256], "activation_fn": nn.ReLU}
    return on_minatar(
        curve, 64, batch_size=1024, learning_rate=5e-4, gamma=0.999, policy_kwargs=network
    )


def zoo_atari(curve: Curve):
    network = convolutions([(16, 3, 1)], 128, channels_last=True) | {"net_arch": []}
    schedules = {"learning_rate": falling(2.5e-4), "clip_range": falling(0.1)}
    return on_minatar(curve, 8, batch_size=256, policy_kwargs=network, **schedules)


def zoo_lstm(curve: Curve):
    import popgym  # noqa: F401
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.vec_env import VecNormalize
    from torch import nn

    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(make_envs(curve, 8), gamma=0.98),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=falling(1e-3),
        clip_range=falling(0.2),
        policy_kwargs={
            "lstm_hidden_size": 64,
            "net_arch": [64],
            "activation_fn": nn.ReLU,
            "ortho_init": False,
        },
        seed=curve.seed,
        device="cpu",
    )
    return model, 100_000


def ales_own_envs(curve: Curve, count: int):
    """ale-py's vector env, which steps and preprocesses on threads in C++, as a VecEnv."""
    import gymnasium
    from ale_py.vector_env import AtariVectorEnv
    from stable_baselines3.common.vec_env import VecEnv, VecMonitor

    s, game = curve.preset, gymnasium.spec(curve.task).kwargs
    pool = AtariVectorEnv(
        game["game"],
        count,
        repeat_action_probability=game["repeat_action_probability"],
        img_height=s.frame_size,
        img_width=s.frame_size,
        stack_num=s.frame_stack,
        frameskip=s.frame_skip,
        autoreset_mode="SameStep",
    )

    class Pool(VecEnv):
        def reset(self):
            return pool.reset(seed=curve.seed * count)[0]

        def step_async(self, actions) -> None:
            self.actions = actions

        def step_wait(self):
            obs, rewards, terminated, truncated, _ = pool.step(self.actions)
            return obs, rewards.astype("f4"), terminated | truncated, [{} for _ in range(count)]

        def get_attr(self, *_, **__) -> list:
            return [None] * count

        close = set_attr = env_method = env_is_wrapped = get_attr

    return VecMonitor(Pool(count, pool.single_observation_space, pool.single_action_space))


def as_onstage(curve: Curve):
    import ale_py  # noqa: F401
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack
    from torch import nn

    s = curve.preset
    if s.vector == "ale":
        envs = ales_own_envs(curve, s.envs)
    else:
        frames = {"screen_size": s.frame_size, "frame_skip": s.frame_skip}
        envs = make_envs(
            curve, s.envs, make_atari_env, env_kwargs={"frameskip": 1}, wrapper_kwargs=frames
        )
        envs = VecFrameStack(envs, s.frame_stack)
    activation = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}[s.activation]
    network = convolutions(s.layers, s.width, channels_last=False)
    model = PPO(
        "CnnPolicy",
        envs,
        n_steps=s.batch_steps // s.envs,
        batch_size=s.minibatch_steps,
        n_epochs=s.epochs,
        learning_rate=s.lr,
        gamma=s.gamma,
        gae_lambda=s.gae_lambda,
        clip_range=s.clip,
        ent_coef=s.entropy_weight,
        max_grad_norm=s.max_grad_norm,
        policy_kwargs=network | {"net_arch": s.hidden, "activation_fn": activation},
        seed=curve.seed,
        device="cpu",
    )
    return model, 10**12


RECIPES = {
    "purejaxrl": purejaxrl,
    "gymnax": gymnax,
    "zoo-atari": zoo_atari,
    "zoo-lstm": zoo_lstm,
    "as-onstage": as_onstage,
}


def train(curve: Curve) -> None:
    import torch

    def on_step(rollout: dict, _globals: dict) -> bool:
        curve.env_steps = model.num_timesteps
        curve.add_returns(info["episode"]["r"] for info in rollout["infos"] if "episode" in info)
        return not curve.expired()

    torch.set_num_threads(curve.preset.threads)
    model, steps = RECIPES[curve.preset.recipe](curve)
    model.learn(steps, on_step)
    model.env.close()


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
