from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "content")
    class Shape(_message.Message):
        __slots__ = ("dim",)
        class Dim(_message.Message):
            __slots__ = ("size",)
            SIZE_FIELD_NUMBER: _ClassVar[int]
            size: int
            def __init__(self, size: _Optional[int] = ...) -> None: ...
        DIM_FIELD_NUMBER: _ClassVar[int]
        dim: _containers.RepeatedCompositeFieldContainer[Tensor.Shape.Dim]
        def __init__(self, dim: _Optional[_Iterable[_Union[Tensor.Shape.Dim, _Mapping]]] = ...) -> None: ...
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    dtype: int
    shape: Tensor.Shape
    content: bytes
    def __init__(self, dtype: _Optional[int] = ..., shape: _Optional[_Union[Tensor.Shape, _Mapping]] = ..., content: _Optional[bytes] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("key", "range", "delta_encoded", "data", "tensor_count", "uncompressed_size")
    class Range(_message.Message):
        __slots__ = ("episode_id", "start", "end")
        EPISODE_ID_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        episode_id: int
        start: int
        end: int
        def __init__(self, episode_id: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...
    class Data(_message.Message):
        __slots__ = ("tensors",)
        TENSORS_FIELD_NUMBER: _ClassVar[int]
        tensors: _containers.RepeatedCompositeFieldContainer[Tensor]
        def __init__(self, tensors: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    DELTA_ENCODED_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    TENSOR_COUNT_FIELD_NUMBER: _ClassVar[int]
    UNCOMPRESSED_SIZE_FIELD_NUMBER: _ClassVar[int]
    key: int
    range: Chunk.Range
    delta_encoded: bool
    data: Chunk.Data
    tensor_count: int
    uncompressed_size: int
    def __init__(self, key: _Optional[int] = ..., range: _Optional[_Union[Chunk.Range, _Mapping]] = ..., delta_encoded: _Optional[bool] = ..., data: _Optional[_Union[Chunk.Data, _Mapping]] = ..., tensor_count: _Optional[int] = ..., uncompressed_size: _Optional[int] = ...) -> None: ...

class Item(_message.Message):
    __slots__ = ("key", "table", "priority", "times_sampled", "trajectory")
    class Slice(_message.Message):
        __slots__ = ("chunk_key", "offset", "length", "index")
        CHUNK_KEY_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        chunk_key: int
        offset: int
        length: int
        index: int
        def __init__(self, chunk_key: _Optional[int] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., index: _Optional[int] = ...) -> None: ...
    class Column(_message.Message):
        __slots__ = ("slices", "squeeze")
        SLICES_FIELD_NUMBER: _ClassVar[int]
        SQUEEZE_FIELD_NUMBER: _ClassVar[int]
        slices: _containers.RepeatedCompositeFieldContainer[Item.Slice]
        squeeze: bool
        def __init__(self, slices: _Optional[_Iterable[_Union[Item.Slice, _Mapping]]] = ..., squeeze: _Optional[bool] = ...) -> None: ...
    class Trajectory(_message.Message):
        __slots__ = ("columns",)
        COLUMNS_FIELD_NUMBER: _ClassVar[int]
        columns: _containers.RepeatedCompositeFieldContainer[Item.Column]
        def __init__(self, columns: _Optional[_Iterable[_Union[Item.Column, _Mapping]]] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TIMES_SAMPLED_FIELD_NUMBER: _ClassVar[int]
    TRAJECTORY_FIELD_NUMBER: _ClassVar[int]
    key: int
    table: str
    priority: float
    times_sampled: int
    trajectory: Item.Trajectory
    def __init__(self, key: _Optional[int] = ..., table: _Optional[str] = ..., priority: _Optional[float] = ..., times_sampled: _Optional[int] = ..., trajectory: _Optional[_Union[Item.Trajectory, _Mapping]] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("chunks", "items")
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[Chunk]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    def __init__(self, chunks: _Optional[_Iterable[_Union[Chunk, _Mapping]]] = ..., items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ...) -> None: ...

class InsertResponse(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, keys: _Optional[_Iterable[int]] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("table", "count", "rate_limiter_timeout")
    class Timeout(_message.Message):
        __slots__ = ("milliseconds",)
        MILLISECONDS_FIELD_NUMBER: _ClassVar[int]
        milliseconds: int
        def __init__(self, milliseconds: _Optional[int] = ...) -> None: ...
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    RATE_LIMITER_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    table: str
    count: int
    rate_limiter_timeout: SampleRequest.Timeout
    def __init__(self, table: _Optional[str] = ..., count: _Optional[int] = ..., rate_limiter_timeout: _Optional[_Union[SampleRequest.Timeout, _Mapping]] = ...) -> None: ...

class SampleResponse(_message.Message):
    __slots__ = ("entries",)
    class Info(_message.Message):
        __slots__ = ("item", "probability")
        ITEM_FIELD_NUMBER: _ClassVar[int]
        PROBABILITY_FIELD_NUMBER: _ClassVar[int]
        item: Item
        probability: float
        def __init__(self, item: _Optional[_Union[Item, _Mapping]] = ..., probability: _Optional[float] = ...) -> None: ...
    class Entry(_message.Message):
        __slots__ = ("info", "chunks", "end_of_sequence")
        INFO_FIELD_NUMBER: _ClassVar[int]
        CHUNKS_FIELD_NUMBER: _ClassVar[int]
        END_OF_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
        info: SampleResponse.Info
        chunks: _containers.RepeatedCompositeFieldContainer[Chunk]
        end_of_sequence: bool
        def __init__(self, info: _Optional[_Union[SampleResponse.Info, _Mapping]] = ..., chunks: _Optional[_Iterable[_Union[Chunk, _Mapping]]] = ..., end_of_sequence: _Optional[bool] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[SampleResponse.Entry]
    def __init__(self, entries: _Optional[_Iterable[_Union[SampleResponse.Entry, _Mapping]]] = ...) -> None: ...

class MutateRequest(_message.Message):
    __slots__ = ("table", "updates", "delete_keys")
    class Update(_message.Message):
        __slots__ = ("key", "priority")
        KEY_FIELD_NUMBER: _ClassVar[int]
        PRIORITY_FIELD_NUMBER: _ClassVar[int]
        key: int
        priority: float
        def __init__(self, key: _Optional[int] = ..., priority: _Optional[float] = ...) -> None: ...
    TABLE_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    DELETE_KEYS_FIELD_NUMBER: _ClassVar[int]
    table: str
    updates: _containers.RepeatedCompositeFieldContainer[MutateRequest.Update]
    delete_keys: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, table: _Optional[str] = ..., updates: _Optional[_Iterable[_Union[MutateRequest.Update, _Mapping]]] = ..., delete_keys: _Optional[_Iterable[int]] = ...) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ("table",)
    TABLE_FIELD_NUMBER: _ClassVar[int]
    table: str
    def __init__(self, table: _Optional[str] = ...) -> None: ...

class ServerInfoResponse(_message.Message):
    __slots__ = ("tables",)
    class Table(_message.Message):
        __slots__ = ("current_size", "name")
        CURRENT_SIZE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        current_size: int
        name: str
        def __init__(self, current_size: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...
    TABLES_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedCompositeFieldContainer[ServerInfoResponse.Table]
    def __init__(self, tables: _Optional[_Iterable[_Union[ServerInfoResponse.Table, _Mapping]]] = ...) -> None: ...
