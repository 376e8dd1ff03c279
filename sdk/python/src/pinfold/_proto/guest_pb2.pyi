from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Fault(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FAULT_UNSPECIFIED: _ClassVar[Fault]
    FAULT_INVALID_REQUEST: _ClassVar[Fault]
    FAULT_EXEC_NOT_FOUND: _ClassVar[Fault]
    FAULT_EXEC_CONFLICT: _ClassVar[Fault]
    FAULT_STDIN_CLOSED: _ClassVar[Fault]
    FAULT_NOT_A_TERMINAL: _ClassVar[Fault]
    FAULT_PROCESS_LIMIT: _ClassVar[Fault]
    FAULT_FILE_NOT_FOUND: _ClassVar[Fault]
    FAULT_FILE_EXISTS: _ClassVar[Fault]
    FAULT_NOT_A_FILE: _ClassVar[Fault]
    FAULT_NOT_A_DIRECTORY: _ClassVar[Fault]
    FAULT_DIRECTORY_NOT_EMPTY: _ClassVar[Fault]
    FAULT_PERMISSION_DENIED: _ClassVar[Fault]
    FAULT_DISK_FULL: _ClassVar[Fault]
    FAULT_INVALID_ARCHIVE: _ClassVar[Fault]
    FAULT_SANDBOX_SEALED: _ClassVar[Fault]
    FAULT_UNKNOWN_USER: _ClassVar[Fault]
    FAULT_LIMIT_REACHED: _ClassVar[Fault]
FAULT_UNSPECIFIED: Fault
FAULT_INVALID_REQUEST: Fault
FAULT_EXEC_NOT_FOUND: Fault
FAULT_EXEC_CONFLICT: Fault
FAULT_STDIN_CLOSED: Fault
FAULT_NOT_A_TERMINAL: Fault
FAULT_PROCESS_LIMIT: Fault
FAULT_FILE_NOT_FOUND: Fault
FAULT_FILE_EXISTS: Fault
FAULT_NOT_A_FILE: Fault
FAULT_NOT_A_DIRECTORY: Fault
FAULT_DIRECTORY_NOT_EMPTY: Fault
FAULT_PERMISSION_DENIED: Fault
FAULT_DISK_FULL: Fault
FAULT_INVALID_ARCHIVE: Fault
FAULT_SANDBOX_SEALED: Fault
FAULT_UNKNOWN_USER: Fault
FAULT_LIMIT_REACHED: Fault

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ConfigureRequest(_message.Message):
    __slots__ = ("env", "workdir", "user", "files", "access", "mounts", "sandbox_id")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ENV_FIELD_NUMBER: _ClassVar[int]
    WORKDIR_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    MOUNTS_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    env: _containers.ScalarMap[str, str]
    workdir: str
    user: str
    files: _containers.RepeatedCompositeFieldContainer[InlineFile]
    access: Access
    mounts: _containers.RepeatedCompositeFieldContainer[Mount]
    sandbox_id: str
    def __init__(self, env: _Optional[_Mapping[str, str]] = ..., workdir: _Optional[str] = ..., user: _Optional[str] = ..., files: _Optional[_Iterable[_Union[InlineFile, _Mapping]]] = ..., access: _Optional[_Union[Access, _Mapping]] = ..., mounts: _Optional[_Iterable[_Union[Mount, _Mapping]]] = ..., sandbox_id: _Optional[str] = ...) -> None: ...

class SealRequest(_message.Message):
    __slots__ = ("client_public_key",)
    CLIENT_PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    client_public_key: bytes
    def __init__(self, client_public_key: _Optional[bytes] = ...) -> None: ...

class SealKeys(_message.Message):
    __slots__ = ("client_public_key", "guest_certificate")
    CLIENT_PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    GUEST_CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    client_public_key: bytes
    guest_certificate: bytes
    def __init__(self, client_public_key: _Optional[bytes] = ..., guest_certificate: _Optional[bytes] = ...) -> None: ...

class Mount(_message.Message):
    __slots__ = ("source", "path", "read_only")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    source: str
    path: str
    read_only: bool
    def __init__(self, source: _Optional[str] = ..., path: _Optional[str] = ..., read_only: _Optional[bool] = ...) -> None: ...

class NetworkSetup(_message.Message):
    __slots__ = ("authority_pem", "image_env", "files", "env", "apt_sources", "local_sources")
    class ImageEnvEntry(_message.Message):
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
    AUTHORITY_PEM_FIELD_NUMBER: _ClassVar[int]
    IMAGE_ENV_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    APT_SOURCES_FIELD_NUMBER: _ClassVar[int]
    LOCAL_SOURCES_FIELD_NUMBER: _ClassVar[int]
    authority_pem: str
    image_env: _containers.ScalarMap[str, str]
    files: _containers.RepeatedCompositeFieldContainer[InlineFile]
    env: _containers.ScalarMap[str, str]
    apt_sources: _containers.RepeatedScalarFieldContainer[str]
    local_sources: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, authority_pem: _Optional[str] = ..., image_env: _Optional[_Mapping[str, str]] = ..., files: _Optional[_Iterable[_Union[InlineFile, _Mapping]]] = ..., env: _Optional[_Mapping[str, str]] = ..., apt_sources: _Optional[_Iterable[str]] = ..., local_sources: _Optional[_Iterable[str]] = ...) -> None: ...

class Access(_message.Message):
    __slots__ = ("ports", "placeholders")
    class PlaceholdersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PORTS_FIELD_NUMBER: _ClassVar[int]
    PLACEHOLDERS_FIELD_NUMBER: _ClassVar[int]
    ports: _containers.RepeatedScalarFieldContainer[int]
    placeholders: _containers.ScalarMap[str, str]
    def __init__(self, ports: _Optional[_Iterable[int]] = ..., placeholders: _Optional[_Mapping[str, str]] = ...) -> None: ...

class InlineFile(_message.Message):
    __slots__ = ("path", "content", "mode")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    path: str
    content: bytes
    mode: int
    def __init__(self, path: _Optional[str] = ..., content: _Optional[bytes] = ..., mode: _Optional[int] = ...) -> None: ...

class ActivityReply(_message.Message):
    __slots__ = ("idle", "cpu_ms")
    IDLE_FIELD_NUMBER: _ClassVar[int]
    CPU_MS_FIELD_NUMBER: _ClassVar[int]
    idle: bool
    cpu_ms: int
    def __init__(self, idle: _Optional[bool] = ..., cpu_ms: _Optional[int] = ...) -> None: ...

class KillLargestReply(_message.Message):
    __slots__ = ("killed",)
    KILLED_FIELD_NUMBER: _ClassVar[int]
    killed: bool
    def __init__(self, killed: _Optional[bool] = ...) -> None: ...
