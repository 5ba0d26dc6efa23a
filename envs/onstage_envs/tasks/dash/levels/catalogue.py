"""What the original game's object ids are, other than those that `objects.SHAPES` simulates.

The ids are those of version 2.2. They follow the tables of UHDanke/gmdkit, and the object types
that Open-GD/OpenGD lists.
"""

from onstage_envs.tasks.dash.game.hitboxes import parse_ids

PLAIN_DECORATION = 5

_DECORATION = parse_ids(
    """
    5 15-21 41 48-54 60 73 80 85-87 97 106-107 110 113-115 120 123-134 136-139 148-159 164 180-182
    190-191 193 198-199 211 222-242 245-246 251 259 266 273 277-285 296-297 324-325 358 373-378
    393-396 405-414 419-420 448-457 460-466 472-474 476-482 485-491 494-650 653-659 668-672 681-708
    713-716 719 721-725 730-739 752-759 762-767 769-775 807-833 841-848 850 853-857 859 861-863
    867-874 877-878 880-885 888-891 893-896 902-911 914 916-917 920-921 923-961 964-977 980-988 990
    992 997-1005 1009-1021 1024-1048 1050-1071 1075-1118 1120 1122-1127 1132-1153 1158-1201
    1205-1207 1223-1225 1228-1259 1261 1263 1265-1267 1269-1274 1276-1320 1322 1325-1326 1348-1395
    1431-1464 1471-1473 1496 1507 1510-1519 1521-1540 1552-1560 1586 1588 1590-1593 1596-1597
    1599-1610 1617-1618 1621-1700 1737-1742 1752-1754 1756-1810 1820-1821 1823-1828 1830-1858
    1860-1902 1908-1909 1919-1928 1936-1939 2020-2055 2065 2070-2700 2703-2704 2708-2770 2773
    2776-2807 2838-2865 2867-2894 2927-2998 3000-3002 3034-3097 3101-3599 3621-3639 3646-3654
    3656-3659 3700-3799 3801-4385
    """
)
_MIRROR_PORTALS = parse_ids("45-46")
_COLOUR_TRIGGERS = parse_ids("29-30 104-105 221 717-718 743-744 899-900 915 1006-1007 3009-3010")
_EFFECT_TRIGGERS = parse_ids(
    """
    22-28 32-33 55-59 1520 1585 1612-1613 1615 1818-1819 1915 2903-2905 2907 2909-2917 2919-2924
    2999 3014-3015 3017-3021 3023 3029-3031 3606 3608 3612 3662
    """
)
_VIEW_TRIGGERS = parse_ids("1916 2015-2016 2062 2901")
_SOUND_TRIGGERS = parse_ids("1934 3602-3603 3605 3642")
_DASH_MODIFIER = parse_ids("1829")

COSMETIC = (
    _DECORATION
    | _MIRROR_PORTALS
    | _COLOUR_TRIGGERS
    | _EFFECT_TRIGGERS
    | _VIEW_TRIGGERS
    | _SOUND_TRIGGERS
    | _DASH_MODIFIER
)
"""Whatever their keys, these change nothing in what is simulated but the look and the sound."""

WAVE_MODIFIER = 1755
"""It lets a wave slide along blocks, and does nothing to other modes."""


def _by_id(ranges_by_name: dict[str, str]) -> dict[int, str]:
    return {id: name for name, ranges in ranges_by_name.items() for id in parse_ids(ranges)}


ACTS_ON_A_GROUP = _by_id(
    {
        "move trigger": "901 3006 3011",
        "rotate trigger": "1346 3007 3012",
        "scale trigger": "2067 3008 3013",
        "follow trigger": "1347 1814 3016 3660-3661",
        "keyframe trigger": "3032-3033",
        "toggle trigger": "1049",
        "spawn trigger": "1268",
        "UI trigger": "3613",
        "logic trigger": """
            1595 1611 1616 1811-1812 1815-1817 1912 2068 3024 3604 3607 3609 3614-3615 3617-3620
            3640-3641 3655
            """,
        "collectible": "142 1275 1329 1587 1589 1598 1614 3601 4401-4539",
    }
)
"""These affect play only if the group that they act on holds an object in play."""

UNSIMULATED_SHAPES = _by_id(
    {
        "block": "1563-1564 1568-1569",
        "template block": "2895-2897",
        "hazard": "3610-3611",
        "monster": "1327-1328 1584 2012",
    }
)

UNSIMULATED = UNSIMULATED_SHAPES | _by_id(
    {
        "robot portal": "745",
        "spider portal": "1331",
        "swing portal": "1933",
        "dual portal": "286-287",
        "gravity toggle portal": "2926",
        "teleport": "747 2064 2902 3022 3027",
        "spider pad": "3005",
        "dash orb": "1704 1751",
        "spider orb": "3004",
        "toggle orb": "1594 3643",
        "force field": "2069 3645",
        "contact modifier": "1755 1813 1859 2866",
        "start position": "31",
        "checkpoint": "2063",
        "end trigger": "1931 3600",
        "gravity trigger": "2066",
        "direction trigger": "1917 2900",
        "time warp trigger": "1935",
        "control trigger": "1932 2899",
        "camera trigger": "1913-1914 2925",  # These can move or remove a corridor.
    }
)
"""What affects play and is not simulated, with its name for a message."""
