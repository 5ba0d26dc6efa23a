from onstage_protos.v1 import learner_pb2 as _learner_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Column(_message.Message):
    __slots__ = ("name", "dtype", "shape", "data", "packed")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    packed: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., packed: _Optional[_Iterable[bytes]] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("ticket", "first_sequence", "table", "columns", "real_time")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    REAL_TIME_FIELD_NUMBER: _ClassVar[int]
    ticket: _learner_pb2.Ticket
    first_sequence: int
    table: str
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    real_time: bool
    def __init__(self, ticket: _Optional[_Union[_learner_pb2.Ticket, _Mapping]] = ..., first_sequence: _Optional[int] = ..., table: _Optional[str] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., real_time: _Optional[bool] = ...) -> None: ...

class InsertReply(_message.Message):
    __slots__ = ("stored",)
    STORED_FIELD_NUMBER: _ClassVar[int]
    stored: bool
    def __init__(self, stored: _Optional[bool] = ...) -> None: ...

class PollRequest(_message.Message):
    __slots__ = ("learner", "protocol_version", "setup", "written_off", "epoch")
    class WrittenOffEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_OFF_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    learner: int
    protocol_version: int
    setup: Setup
    written_off: _containers.ScalarMap[int, int]
    epoch: int
    def __init__(self, learner: _Optional[int] = ..., protocol_version: _Optional[int] = ..., setup: _Optional[_Union[Setup, _Mapping]] = ..., written_off: _Optional[_Mapping[int, int]] = ..., epoch: _Optional[int] = ...) -> None: ...

class Setup(_message.Message):
    __slots__ = ("tables_json", "spec_json", "orders")
    TABLES_JSON_FIELD_NUMBER: _ClassVar[int]
    SPEC_JSON_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    tables_json: str
    spec_json: str
    orders: _learner_pb2.Orders
    def __init__(self, tables_json: _Optional[str] = ..., spec_json: _Optional[str] = ..., orders: _Optional[_Union[_learner_pb2.Orders, _Mapping]] = ...) -> None: ...

class ShardState(_message.Message):
    __slots__ = ("ready", "epoch", "counts", "table_sizes", "taken", "new_rows")
    class CountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class TableSizesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class NewRowsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    READY_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    TABLE_SIZES_FIELD_NUMBER: _ClassVar[int]
    TAKEN_FIELD_NUMBER: _ClassVar[int]
    NEW_ROWS_FIELD_NUMBER: _ClassVar[int]
    ready: bool
    epoch: int
    counts: _containers.ScalarMap[str, int]
    table_sizes: _containers.ScalarMap[str, int]
    taken: _containers.RepeatedCompositeFieldContainer[Taken]
    new_rows: _containers.ScalarMap[str, bytes]
    def __init__(self, ready: _Optional[bool] = ..., epoch: _Optional[int] = ..., counts: _Optional[_Mapping[str, int]] = ..., table_sizes: _Optional[_Mapping[str, int]] = ..., taken: _Optional[_Iterable[_Union[Taken, _Mapping]]] = ..., new_rows: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Taken(_message.Message):
    __slots__ = ("actor", "first", "end")
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    actor: int
    first: int
    end: int
    def __init__(self, actor: _Optional[int] = ..., first: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("learner", "table", "count")
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    learner: int
    table: str
    count: int
    def __init__(self, learner: _Optional[int] = ..., table: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class ReadReply(_message.Message):
    __slots__ = ("rows", "keys", "chances")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    CHANCES_FIELD_NUMBER: _ClassVar[int]
    rows: bytes
    keys: _containers.RepeatedScalarFieldContainer[int]
    chances: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, rows: _Optional[bytes] = ..., keys: _Optional[_Iterable[int]] = ..., chances: _Optional[_Iterable[float]] = ...) -> None: ...

class PrioritizeRequest(_message.Message):
    __slots__ = ("learner", "table", "keys", "priorities")
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    learner: int
    table: str
    keys: _containers.RepeatedScalarFieldContainer[int]
    priorities: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, learner: _Optional[int] = ..., table: _Optional[str] = ..., keys: _Optional[_Iterable[int]] = ..., priorities: _Optional[_Iterable[float]] = ...) -> None: ...

class PrioritizeReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("learner", "table", "rows")
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    learner: int
    table: str
    rows: bytes
    def __init__(self, learner: _Optional[int] = ..., table: _Optional[str] = ..., rows: _Optional[bytes] = ...) -> None: ...

class RestoreReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TakeNewRequest(_message.Message):
    __slots__ = ("learner", "count")
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    learner: int
    count: int
    def __init__(self, learner: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class TakeNewReply(_message.Message):
    __slots__ = ("count",)
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class ExpireRequest(_message.Message):
    __slots__ = ("learner", "oldest", "keep")
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    learner: int
    oldest: int
    keep: int
    def __init__(self, learner: _Optional[int] = ..., oldest: _Optional[int] = ..., keep: _Optional[int] = ...) -> None: ...

class ExpireReply(_message.Message):
    __slots__ = ("held", "unused")
    class HeldEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    HELD_FIELD_NUMBER: _ClassVar[int]
    UNUSED_FIELD_NUMBER: _ClassVar[int]
    held: _containers.ScalarMap[str, int]
    unused: _containers.RepeatedCompositeFieldContainer[Unused]
    def __init__(self, held: _Optional[_Mapping[str, int]] = ..., unused: _Optional[_Iterable[_Union[Unused, _Mapping]]] = ...) -> None: ...

class Unused(_message.Message):
    __slots__ = ("actor", "snippets", "steps")
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    SNIPPETS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    actor: int
    snippets: int
    steps: int
    def __init__(self, actor: _Optional[int] = ..., snippets: _Optional[int] = ..., steps: _Optional[int] = ...) -> None: ...
