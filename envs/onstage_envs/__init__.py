"""Batched environments: the contract, the registry, physics back ends and tasks."""
