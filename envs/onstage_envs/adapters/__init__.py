"""Other people's envs, behind the batched contract."""
