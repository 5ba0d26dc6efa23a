from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class AttemptOrders(_message.Message):
    __slots__ = ("look_ahead", "offers_per_attempt", "trials", "route")
    LOOK_AHEAD_FIELD_NUMBER: _ClassVar[int]
    OFFERS_PER_ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    look_ahead: int
    offers_per_attempt: int
    trials: bool
    route: bool
    def __init__(self, look_ahead: _Optional[int] = ..., offers_per_attempt: _Optional[int] = ..., trials: _Optional[bool] = ..., route: _Optional[bool] = ...) -> None: ...

class AttemptGuidance(_message.Message):
    __slots__ = ("frontier", "best_above", "recent_from", "teach", "route_above", "setback")
    FRONTIER_FIELD_NUMBER: _ClassVar[int]
    BEST_ABOVE_FIELD_NUMBER: _ClassVar[int]
    RECENT_FROM_FIELD_NUMBER: _ClassVar[int]
    TEACH_FIELD_NUMBER: _ClassVar[int]
    ROUTE_ABOVE_FIELD_NUMBER: _ClassVar[int]
    SETBACK_FIELD_NUMBER: _ClassVar[int]
    frontier: float
    best_above: _containers.RepeatedScalarFieldContainer[float]
    recent_from: float
    teach: bool
    route_above: float
    setback: float
    def __init__(self, frontier: _Optional[float] = ..., best_above: _Optional[_Iterable[float]] = ..., recent_from: _Optional[float] = ..., teach: _Optional[bool] = ..., route_above: _Optional[float] = ..., setback: _Optional[float] = ...) -> None: ...

class Trial(_message.Message):
    __slots__ = ("version", "cleared", "progress", "repeatable")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CLEARED_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    REPEATABLE_FIELD_NUMBER: _ClassVar[int]
    version: int
    cleared: bool
    progress: float
    repeatable: bool
    def __init__(self, version: _Optional[int] = ..., cleared: _Optional[bool] = ..., progress: _Optional[float] = ..., repeatable: _Optional[bool] = ...) -> None: ...
