from pinfold._proto import guest_pb2 as _guest_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATUS_RUNNING: _ClassVar[Status]
    STATUS_EXITED: _ClassVar[Status]
    STATUS_TIMED_OUT: _ClassVar[Status]
    STATUS_CANCELLED: _ClassVar[Status]

class Stream(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STREAM_STDOUT: _ClassVar[Stream]
    STREAM_STDERR: _ClassVar[Stream]

class Follow(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FOLLOW_NONE: _ClassVar[Follow]
    FOLLOW_PATIENT: _ClassVar[Follow]
    FOLLOW_LOSSLESS: _ClassVar[Follow]
STATUS_RUNNING: Status
STATUS_EXITED: Status
STATUS_TIMED_OUT: Status
STATUS_CANCELLED: Status
STREAM_STDOUT: Stream
STREAM_STDERR: Stream
FOLLOW_NONE: Follow
FOLLOW_PATIENT: Follow
FOLLOW_LOSSLESS: Follow

class Description(_message.Message):
    __slots__ = ("command", "argv", "labels", "task_group_id", "cwd", "env")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    ARGV_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TASK_GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    command: str
    argv: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.ScalarMap[str, str]
    task_group_id: str
    cwd: str
    env: _containers.ScalarMap[str, str]
    def __init__(self, command: _Optional[str] = ..., argv: _Optional[_Iterable[str]] = ..., labels: _Optional[_Mapping[str, str]] = ..., task_group_id: _Optional[str] = ..., cwd: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ...) -> None: ...

class TerminalSize(_message.Message):
    __slots__ = ("rows", "cols")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLS_FIELD_NUMBER: _ClassVar[int]
    rows: int
    cols: int
    def __init__(self, rows: _Optional[int] = ..., cols: _Optional[int] = ...) -> None: ...

class StartRequest(_message.Message):
    __slots__ = ("id", "fingerprint", "description", "cwd", "user", "env", "stdin", "keep_stdin_open", "timeout_ms", "pty", "wait")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    KEEP_STDIN_OPEN_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    PTY_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    id: str
    fingerprint: bytes
    description: Description
    cwd: str
    user: str
    env: _containers.ScalarMap[str, str]
    stdin: bytes
    keep_stdin_open: bool
    timeout_ms: int
    pty: TerminalSize
    wait: bool
    def __init__(self, id: _Optional[str] = ..., fingerprint: _Optional[bytes] = ..., description: _Optional[_Union[Description, _Mapping]] = ..., cwd: _Optional[str] = ..., user: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., stdin: _Optional[bytes] = ..., keep_stdin_open: _Optional[bool] = ..., timeout_ms: _Optional[int] = ..., pty: _Optional[_Union[TerminalSize, _Mapping]] = ..., wait: _Optional[bool] = ...) -> None: ...

class Excerpt(_message.Message):
    __slots__ = ("head", "tail", "total_bytes")
    HEAD_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    head: bytes
    tail: bytes
    total_bytes: int
    def __init__(self, head: _Optional[bytes] = ..., tail: _Optional[bytes] = ..., total_bytes: _Optional[int] = ...) -> None: ...

class Exec(_message.Message):
    __slots__ = ("id", "description", "status", "exit_code", "signal", "out_of_memory", "stdout", "stderr", "started_at_unix_us", "ended_at_unix_us", "pty", "env_captured", "pid")
    ID_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_MEMORY_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_UNIX_US_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_UNIX_US_FIELD_NUMBER: _ClassVar[int]
    PTY_FIELD_NUMBER: _ClassVar[int]
    ENV_CAPTURED_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    id: str
    description: Description
    status: Status
    exit_code: int
    signal: int
    out_of_memory: bool
    stdout: Excerpt
    stderr: Excerpt
    started_at_unix_us: int
    ended_at_unix_us: int
    pty: bool
    env_captured: bool
    pid: int
    def __init__(self, id: _Optional[str] = ..., description: _Optional[_Union[Description, _Mapping]] = ..., status: _Optional[_Union[Status, str]] = ..., exit_code: _Optional[int] = ..., signal: _Optional[int] = ..., out_of_memory: _Optional[bool] = ..., stdout: _Optional[_Union[Excerpt, _Mapping]] = ..., stderr: _Optional[_Union[Excerpt, _Mapping]] = ..., started_at_unix_us: _Optional[int] = ..., ended_at_unix_us: _Optional[int] = ..., pty: _Optional[bool] = ..., env_captured: _Optional[bool] = ..., pid: _Optional[int] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("id", "wait", "omit_output")
    ID_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    OMIT_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    id: str
    wait: bool
    omit_output: bool
    def __init__(self, id: _Optional[str] = ..., wait: _Optional[bool] = ..., omit_output: _Optional[bool] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("limit", "cursor", "labels", "status", "pid", "omit_output")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    OMIT_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    limit: int
    cursor: int
    labels: _containers.ScalarMap[str, str]
    status: Status
    pid: int
    omit_output: bool
    def __init__(self, limit: _Optional[int] = ..., cursor: _Optional[int] = ..., labels: _Optional[_Mapping[str, str]] = ..., status: _Optional[_Union[Status, str]] = ..., pid: _Optional[int] = ..., omit_output: _Optional[bool] = ...) -> None: ...

class ListReply(_message.Message):
    __slots__ = ("execs", "next_cursor")
    EXECS_FIELD_NUMBER: _ClassVar[int]
    NEXT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    execs: _containers.RepeatedCompositeFieldContainer[Exec]
    next_cursor: int
    def __init__(self, execs: _Optional[_Iterable[_Union[Exec, _Mapping]]] = ..., next_cursor: _Optional[int] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("id", "stdout_offset", "stderr_offset", "follow")
    ID_FIELD_NUMBER: _ClassVar[int]
    STDOUT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    STDERR_OFFSET_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    id: str
    stdout_offset: int
    stderr_offset: int
    follow: Follow
    def __init__(self, id: _Optional[str] = ..., stdout_offset: _Optional[int] = ..., stderr_offset: _Optional[int] = ..., follow: _Optional[_Union[Follow, str]] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("opened", "output", "gap", "exit")
    OPENED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    opened: Opened
    output: Output
    gap: Gap
    exit: Exec
    def __init__(self, opened: _Optional[_Union[Opened, _Mapping]] = ..., output: _Optional[_Union[Output, _Mapping]] = ..., gap: _Optional[_Union[Gap, _Mapping]] = ..., exit: _Optional[_Union[Exec, _Mapping]] = ...) -> None: ...

class Opened(_message.Message):
    __slots__ = ("exec", "gaps")
    EXEC_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    exec: Exec
    gaps: _containers.RepeatedCompositeFieldContainer[Gap]
    def __init__(self, exec: _Optional[_Union[Exec, _Mapping]] = ..., gaps: _Optional[_Iterable[_Union[Gap, _Mapping]]] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("stream", "offset", "data")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    stream: Stream
    offset: int
    data: bytes
    def __init__(self, stream: _Optional[_Union[Stream, str]] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Gap(_message.Message):
    __slots__ = ("stream", "to")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    FROM_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    stream: Stream
    to: int
    def __init__(self, stream: _Optional[_Union[Stream, str]] = ..., to: _Optional[int] = ..., **kwargs) -> None: ...

class InputRequest(_message.Message):
    __slots__ = ("id", "data", "eof")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    EOF_FIELD_NUMBER: _ClassVar[int]
    id: str
    data: bytes
    eof: bool
    def __init__(self, id: _Optional[str] = ..., data: _Optional[bytes] = ..., eof: _Optional[bool] = ...) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ("id", "size")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    id: str
    size: TerminalSize
    def __init__(self, id: _Optional[str] = ..., size: _Optional[_Union[TerminalSize, _Mapping]] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class SignalRequest(_message.Message):
    __slots__ = ("id", "signal")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    id: str
    signal: int
    def __init__(self, id: _Optional[str] = ..., signal: _Optional[int] = ...) -> None: ...
