"""Remembers which states a search has been in."""

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game.state import Record
from onstage_protos.data.spaces import Array


@compiled
def is_novel(player: Record, button: int, grain: float, seen: Array) -> bool:
    """Whether the hash table `seen` has no state within about `grain` units. Adds this state."""
    flags = player.grounded + 2 * (player.up < 0) + 4 * player.mini + 8 * button
    key = 0
    for part in (
        int(player.x / grain),
        int(player.y / grain),
        int(player.vy / grain / 8),
        int(player.floor),
        flags + 32 * player.mode + 256 * player.gear,
        player.spent,
    ):
        key = (key ^ part) * 0x2545F4914F6CDD1D
        key ^= key >> 29
    novel = seen[key % len(seen)] != key
    seen[key % len(seen)] = key
    return novel
