from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Ticket(_message.Message):
    __slots__ = ("learner", "actor")
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    learner: int
    actor: int
    def __init__(self, learner: _Optional[int] = ..., actor: _Optional[int] = ...) -> None: ...

class OrdersRequest(_message.Message):
    __slots__ = ("protocol_version",)
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    def __init__(self, protocol_version: _Optional[int] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("env_json", "actor_json", "snippet_length", "table", "snippets_per_version", "algorithm", "visits", "device_table", "objective", "run_id", "on_policy", "variable_snippet_count", "learns_the_limits", "columns")
    ENV_JSON_FIELD_NUMBER: _ClassVar[int]
    ACTOR_JSON_FIELD_NUMBER: _ClassVar[int]
    SNIPPET_LENGTH_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SNIPPETS_PER_VERSION_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    VISITS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_TABLE_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    ON_POLICY_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_SNIPPET_COUNT_FIELD_NUMBER: _ClassVar[int]
    LEARNS_THE_LIMITS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    env_json: str
    actor_json: str
    snippet_length: int
    table: str
    snippets_per_version: int
    algorithm: AlgorithmOrders
    visits: Visits
    device_table: str
    objective: str
    run_id: str
    on_policy: bool
    variable_snippet_count: bool
    learns_the_limits: bool
    columns: _containers.RepeatedCompositeFieldContainer[ColumnSpec]
    def __init__(self, env_json: _Optional[str] = ..., actor_json: _Optional[str] = ..., snippet_length: _Optional[int] = ..., table: _Optional[str] = ..., snippets_per_version: _Optional[int] = ..., algorithm: _Optional[_Union[AlgorithmOrders, _Mapping]] = ..., visits: _Optional[_Union[Visits, _Mapping]] = ..., device_table: _Optional[str] = ..., objective: _Optional[str] = ..., run_id: _Optional[str] = ..., on_policy: _Optional[bool] = ..., variable_snippet_count: _Optional[bool] = ..., learns_the_limits: _Optional[bool] = ..., columns: _Optional[_Iterable[_Union[ColumnSpec, _Mapping]]] = ...) -> None: ...

class ColumnSpec(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class AlgorithmOrders(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class Visits(_message.Message):
    __slots__ = ("steps", "are_scored")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    ARE_SCORED_FIELD_NUMBER: _ClassVar[int]
    steps: int
    are_scored: bool
    def __init__(self, steps: _Optional[int] = ..., are_scored: _Optional[bool] = ...) -> None: ...

class LevelsRequest(_message.Message):
    __slots__ = ("ticket", "count", "outcomes")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    ticket: Ticket
    count: int
    outcomes: _containers.RepeatedCompositeFieldContainer[Outcome]
    def __init__(self, ticket: _Optional[_Union[Ticket, _Mapping]] = ..., count: _Optional[int] = ..., outcomes: _Optional[_Iterable[_Union[Outcome, _Mapping]]] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("numbers", "success")
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[float]
    success: float
    def __init__(self, numbers: _Optional[_Iterable[float]] = ..., success: _Optional[float] = ...) -> None: ...

class LevelsReply(_message.Message):
    __slots__ = ("levels",)
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    levels: _containers.RepeatedCompositeFieldContainer[Level]
    def __init__(self, levels: _Optional[_Iterable[_Union[Level, _Mapping]]] = ...) -> None: ...

class Level(_message.Message):
    __slots__ = ("visit", "numbers", "seed", "replayed")
    VISIT_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    visit: int
    numbers: _containers.RepeatedScalarFieldContainer[float]
    seed: int
    replayed: bool
    def __init__(self, visit: _Optional[int] = ..., numbers: _Optional[_Iterable[float]] = ..., seed: _Optional[int] = ..., replayed: _Optional[bool] = ...) -> None: ...

class Guidance(_message.Message):
    __slots__ = ("sticky", "random", "random_hold", "copies", "env_json", "max_lag", "deterministic", "algorithm")
    STICKY_FIELD_NUMBER: _ClassVar[int]
    RANDOM_FIELD_NUMBER: _ClassVar[int]
    RANDOM_HOLD_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    ENV_JSON_FIELD_NUMBER: _ClassVar[int]
    MAX_LAG_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    sticky: float
    random: float
    random_hold: int
    copies: int
    env_json: str
    max_lag: int
    deterministic: bool
    algorithm: bytes
    def __init__(self, sticky: _Optional[float] = ..., random: _Optional[float] = ..., random_hold: _Optional[int] = ..., copies: _Optional[int] = ..., env_json: _Optional[str] = ..., max_lag: _Optional[int] = ..., deterministic: _Optional[bool] = ..., algorithm: _Optional[bytes] = ...) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("protocol_version", "name", "spec_json", "env_json", "backend", "envs", "abandoned", "last", "device", "pinned", "run_id", "limits_json")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_JSON_FIELD_NUMBER: _ClassVar[int]
    ENV_JSON_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    ENVS_FIELD_NUMBER: _ClassVar[int]
    ABANDONED_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    LIMITS_JSON_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    name: str
    spec_json: str
    env_json: str
    backend: str
    envs: int
    abandoned: int
    last: Ticket
    device: bool
    pinned: bool
    run_id: str
    limits_json: str
    def __init__(self, protocol_version: _Optional[int] = ..., name: _Optional[str] = ..., spec_json: _Optional[str] = ..., env_json: _Optional[str] = ..., backend: _Optional[str] = ..., envs: _Optional[int] = ..., abandoned: _Optional[int] = ..., last: _Optional[_Union[Ticket, _Mapping]] = ..., device: _Optional[bool] = ..., pinned: _Optional[bool] = ..., run_id: _Optional[str] = ..., limits_json: _Optional[str] = ...) -> None: ...

class JoinReply(_message.Message):
    __slots__ = ("ticket", "seed", "sharded_tables", "limits_json")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SHARDED_TABLES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_JSON_FIELD_NUMBER: _ClassVar[int]
    ticket: Ticket
    seed: int
    sharded_tables: _containers.RepeatedScalarFieldContainer[str]
    limits_json: str
    def __init__(self, ticket: _Optional[_Union[Ticket, _Mapping]] = ..., seed: _Optional[int] = ..., sharded_tables: _Optional[_Iterable[str]] = ..., limits_json: _Optional[str] = ...) -> None: ...

class WeightsRequest(_message.Message):
    __slots__ = ("ticket", "have_version", "have_graph")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    HAVE_VERSION_FIELD_NUMBER: _ClassVar[int]
    HAVE_GRAPH_FIELD_NUMBER: _ClassVar[int]
    ticket: Ticket
    have_version: int
    have_graph: str
    def __init__(self, ticket: _Optional[_Union[Ticket, _Mapping]] = ..., have_version: _Optional[int] = ..., have_graph: _Optional[str] = ...) -> None: ...

class WeightsPiece(_message.Message):
    __slots__ = ("version", "total_bytes", "data", "crc32", "guidance")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    GUIDANCE_FIELD_NUMBER: _ClassVar[int]
    version: int
    total_bytes: int
    data: bytes
    crc32: int
    guidance: Guidance
    def __init__(self, version: _Optional[int] = ..., total_bytes: _Optional[int] = ..., data: _Optional[bytes] = ..., crc32: _Optional[int] = ..., guidance: _Optional[_Union[Guidance, _Mapping]] = ...) -> None: ...

class Episode(_message.Message):
    __slots__ = ("episode_return", "length", "figures", "version", "objective")
    class FiguresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    EPISODE_RETURN_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    episode_return: float
    length: int
    figures: _containers.ScalarMap[str, float]
    version: int
    objective: float
    def __init__(self, episode_return: _Optional[float] = ..., length: _Optional[int] = ..., figures: _Optional[_Mapping[str, float]] = ..., version: _Optional[int] = ..., objective: _Optional[float] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("ticket", "episodes", "episode_count", "diverged", "seconds", "algorithm_reports", "algorithm_report_count", "real_time", "steps", "leaving", "snippets", "finished_version", "device", "addresses")
    class SecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class RealTimeEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    TICKET_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    EPISODE_COUNT_FIELD_NUMBER: _ClassVar[int]
    DIVERGED_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_REPORTS_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_REPORT_COUNT_FIELD_NUMBER: _ClassVar[int]
    REAL_TIME_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    SNIPPETS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    ticket: Ticket
    episodes: _containers.RepeatedCompositeFieldContainer[Episode]
    episode_count: int
    diverged: int
    seconds: _containers.ScalarMap[str, float]
    algorithm_reports: _containers.RepeatedScalarFieldContainer[bytes]
    algorithm_report_count: int
    real_time: _containers.ScalarMap[str, int]
    steps: int
    leaving: bool
    snippets: SnippetCounts
    finished_version: int
    device: DeviceReport
    addresses: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ticket: _Optional[_Union[Ticket, _Mapping]] = ..., episodes: _Optional[_Iterable[_Union[Episode, _Mapping]]] = ..., episode_count: _Optional[int] = ..., diverged: _Optional[int] = ..., seconds: _Optional[_Mapping[str, float]] = ..., algorithm_reports: _Optional[_Iterable[bytes]] = ..., algorithm_report_count: _Optional[int] = ..., real_time: _Optional[_Mapping[str, int]] = ..., steps: _Optional[int] = ..., leaving: _Optional[bool] = ..., snippets: _Optional[_Union[SnippetCounts, _Mapping]] = ..., finished_version: _Optional[int] = ..., device: _Optional[_Union[DeviceReport, _Mapping]] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class DeviceReport(_message.Message):
    __slots__ = ("state", "figures", "spool")
    class FiguresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    STATE_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    SPOOL_FIELD_NUMBER: _ClassVar[int]
    state: str
    figures: _containers.ScalarMap[str, float]
    spool: int
    def __init__(self, state: _Optional[str] = ..., figures: _Optional[_Mapping[str, float]] = ..., spool: _Optional[int] = ...) -> None: ...

class SnippetCounts(_message.Message):
    __slots__ = ("made", "settled", "unsent")
    MADE_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    UNSENT_FIELD_NUMBER: _ClassVar[int]
    made: int
    settled: int
    unsent: int
    def __init__(self, made: _Optional[int] = ..., settled: _Optional[int] = ..., unsent: _Optional[int] = ...) -> None: ...

class HeartbeatReply(_message.Message):
    __slots__ = ("interval_seconds", "shards", "spool_kept")
    INTERVAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SPOOL_KEPT_FIELD_NUMBER: _ClassVar[int]
    interval_seconds: float
    shards: _containers.RepeatedCompositeFieldContainer[ShardAccess]
    spool_kept: int
    def __init__(self, interval_seconds: _Optional[float] = ..., shards: _Optional[_Iterable[_Union[ShardAccess, _Mapping]]] = ..., spool_kept: _Optional[int] = ...) -> None: ...

class ShardAccess(_message.Message):
    __slots__ = ("address", "token")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    address: str
    token: str
    def __init__(self, address: _Optional[str] = ..., token: _Optional[str] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Status(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    def __init__(self, json: _Optional[str] = ...) -> None: ...
