"""Domain randomization for an env of MuJoCo Playground that needs no assets."""

import jax
from mujoco_playground import registry, wrapper


def random_gravity(model, rng):
    gravity = jax.vmap(lambda key: model.opt.gravity * jax.random.uniform(key, minval=0.5))(rng)
    axes = jax.tree.map(lambda _: None, model).tree_replace({"opt.gravity": 0})
    return model.tree_replace({"opt.gravity": gravity}), axes


class ShowsGravity(wrapper.Wrapper):
    """Its step does no physics, so that it compiles quickly."""

    def step(self, state, action):
        return state.replace(reward=self.mjx_model.opt.gravity[2])


def randomized_pendulum(models):
    env = ShowsGravity(registry.load("PendulumSwingup", config_overrides={"impl": "jax"}))
    keys = jax.random.split(jax.random.PRNGKey(0), models)
    return wrapper.wrap_for_brax_training(env, 2, 1, lambda model: random_gravity(model, keys))
