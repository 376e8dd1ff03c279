from pinfold._proto import guest_pb2 as _guest_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EntryKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENTRY_KIND_OTHER: _ClassVar[EntryKind]
    ENTRY_KIND_FILE: _ClassVar[EntryKind]
    ENTRY_KIND_DIRECTORY: _ClassVar[EntryKind]
    ENTRY_KIND_SYMLINK: _ClassVar[EntryKind]
ENTRY_KIND_OTHER: EntryKind
ENTRY_KIND_FILE: EntryKind
ENTRY_KIND_DIRECTORY: EntryKind
ENTRY_KIND_SYMLINK: EntryKind

class Location(_message.Message):
    __slots__ = ("path", "user")
    PATH_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    path: str
    user: str
    def __init__(self, path: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("location", "mode", "data", "complete", "attributes")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    location: Location
    mode: int
    data: bytes
    complete: bool
    attributes: _containers.ScalarMap[str, str]
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., mode: _Optional[int] = ..., data: _Optional[bytes] = ..., complete: _Optional[bool] = ..., attributes: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("path", "kind", "size", "mode", "uid", "gid", "modified_at_unix_us", "link_target")
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_AT_UNIX_US_FIELD_NUMBER: _ClassVar[int]
    LINK_TARGET_FIELD_NUMBER: _ClassVar[int]
    path: str
    kind: EntryKind
    size: int
    mode: int
    uid: int
    gid: int
    modified_at_unix_us: int
    link_target: str
    def __init__(self, path: _Optional[str] = ..., kind: _Optional[_Union[EntryKind, str]] = ..., size: _Optional[int] = ..., mode: _Optional[int] = ..., uid: _Optional[int] = ..., gid: _Optional[int] = ..., modified_at_unix_us: _Optional[int] = ..., link_target: _Optional[str] = ...) -> None: ...

class Entries(_message.Message):
    __slots__ = ("entries", "next_cursor")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    next_cursor: bytes
    def __init__(self, entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ..., next_cursor: _Optional[bytes] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("location", "depth", "cursor")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    location: Location
    depth: int
    cursor: bytes
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., depth: _Optional[int] = ..., cursor: _Optional[bytes] = ...) -> None: ...

class Details(_message.Message):
    __slots__ = ("entry", "owner", "group", "attributes", "target")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    entry: Entry
    owner: str
    group: str
    attributes: _containers.ScalarMap[str, str]
    target: Entry
    def __init__(self, entry: _Optional[_Union[Entry, _Mapping]] = ..., owner: _Optional[str] = ..., group: _Optional[str] = ..., attributes: _Optional[_Mapping[str, str]] = ..., target: _Optional[_Union[Entry, _Mapping]] = ...) -> None: ...

class DescribeReply(_message.Message):
    __slots__ = ("entries", "next_cursor")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Details]
    next_cursor: bytes
    def __init__(self, entries: _Optional[_Iterable[_Union[Details, _Mapping]]] = ..., next_cursor: _Optional[bytes] = ...) -> None: ...

class ListDirectoryRequest(_message.Message):
    __slots__ = ("location", "limit", "cursor")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    location: Location
    limit: int
    cursor: bytes
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., limit: _Optional[int] = ..., cursor: _Optional[bytes] = ...) -> None: ...

class RemoveRequest(_message.Message):
    __slots__ = ("location", "recursive")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    RECURSIVE_FIELD_NUMBER: _ClassVar[int]
    location: Location
    recursive: bool
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., recursive: _Optional[bool] = ...) -> None: ...

class MakeDirectoryRequest(_message.Message):
    __slots__ = ("location", "mode")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    location: Location
    mode: int
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., mode: _Optional[int] = ...) -> None: ...

class MoveRequest(_message.Message):
    __slots__ = ("location", "destination", "overwrite")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    location: Location
    destination: str
    overwrite: bool
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., destination: _Optional[str] = ..., overwrite: _Optional[bool] = ...) -> None: ...

class SymlinkRequest(_message.Message):
    __slots__ = ("location", "target")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    location: Location
    target: str
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., target: _Optional[str] = ...) -> None: ...

class FindRequest(_message.Message):
    __slots__ = ("location", "glob", "limit", "cursor")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    GLOB_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    location: Location
    glob: str
    limit: int
    cursor: bytes
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., glob: _Optional[str] = ..., limit: _Optional[int] = ..., cursor: _Optional[bytes] = ...) -> None: ...

class SearchRequest(_message.Message):
    __slots__ = ("location", "pattern", "literal", "ignore_case", "glob", "limit", "cursor")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    LITERAL_FIELD_NUMBER: _ClassVar[int]
    IGNORE_CASE_FIELD_NUMBER: _ClassVar[int]
    GLOB_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    location: Location
    pattern: str
    literal: bool
    ignore_case: bool
    glob: str
    limit: int
    cursor: bytes
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., pattern: _Optional[str] = ..., literal: _Optional[bool] = ..., ignore_case: _Optional[bool] = ..., glob: _Optional[str] = ..., limit: _Optional[int] = ..., cursor: _Optional[bytes] = ...) -> None: ...

class Match(_message.Message):
    __slots__ = ("path", "line", "text")
    PATH_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    path: str
    line: int
    text: str
    def __init__(self, path: _Optional[str] = ..., line: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class SearchReply(_message.Message):
    __slots__ = ("matches", "next_cursor")
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    NEXT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[Match]
    next_cursor: bytes
    def __init__(self, matches: _Optional[_Iterable[_Union[Match, _Mapping]]] = ..., next_cursor: _Optional[bytes] = ...) -> None: ...

class UnpackReply(_message.Message):
    __slots__ = ("entries", "bytes")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    entries: int
    bytes: int
    def __init__(self, entries: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class WriteBatchRequest(_message.Message):
    __slots__ = ("user", "entries")
    USER_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    user: str
    entries: _containers.RepeatedCompositeFieldContainer[NewEntry]
    def __init__(self, user: _Optional[str] = ..., entries: _Optional[_Iterable[_Union[NewEntry, _Mapping]]] = ...) -> None: ...

class NewEntry(_message.Message):
    __slots__ = ("path", "mode", "content", "directory", "link_target")
    PATH_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    LINK_TARGET_FIELD_NUMBER: _ClassVar[int]
    path: str
    mode: int
    content: bytes
    directory: _guest_pb2.Empty
    link_target: str
    def __init__(self, path: _Optional[str] = ..., mode: _Optional[int] = ..., content: _Optional[bytes] = ..., directory: _Optional[_Union[_guest_pb2.Empty, _Mapping]] = ..., link_target: _Optional[str] = ...) -> None: ...

class WriteBatchReply(_message.Message):
    __slots__ = ("failures",)
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    failures: _containers.RepeatedCompositeFieldContainer[FileFailure]
    def __init__(self, failures: _Optional[_Iterable[_Union[FileFailure, _Mapping]]] = ...) -> None: ...

class FileFailure(_message.Message):
    __slots__ = ("index", "fault", "message")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    index: int
    fault: _guest_pb2.Fault
    message: str
    def __init__(self, index: _Optional[int] = ..., fault: _Optional[_Union[_guest_pb2.Fault, str]] = ..., message: _Optional[str] = ...) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("user", "paths", "cursor")
    USER_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    user: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    cursor: bytes
    def __init__(self, user: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., cursor: _Optional[bytes] = ...) -> None: ...

class PlannedEntry(_message.Message):
    __slots__ = ("index", "relative_path", "kind", "size", "mode", "link_target")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    LINK_TARGET_FIELD_NUMBER: _ClassVar[int]
    index: int
    relative_path: str
    kind: EntryKind
    size: int
    mode: int
    link_target: str
    def __init__(self, index: _Optional[int] = ..., relative_path: _Optional[str] = ..., kind: _Optional[_Union[EntryKind, str]] = ..., size: _Optional[int] = ..., mode: _Optional[int] = ..., link_target: _Optional[str] = ...) -> None: ...

class PlanReply(_message.Message):
    __slots__ = ("entries", "failures", "next_cursor")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    NEXT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[PlannedEntry]
    failures: _containers.RepeatedCompositeFieldContainer[FileFailure]
    next_cursor: bytes
    def __init__(self, entries: _Optional[_Iterable[_Union[PlannedEntry, _Mapping]]] = ..., failures: _Optional[_Iterable[_Union[FileFailure, _Mapping]]] = ..., next_cursor: _Optional[bytes] = ...) -> None: ...

class ReadBatchRequest(_message.Message):
    __slots__ = ("user", "paths")
    USER_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    user: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, user: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ...) -> None: ...

class FileContent(_message.Message):
    __slots__ = ("index", "content")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    index: int
    content: bytes
    def __init__(self, index: _Optional[int] = ..., content: _Optional[bytes] = ...) -> None: ...

class ReadBatchReply(_message.Message):
    __slots__ = ("files", "failures")
    FILES_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[FileContent]
    failures: _containers.RepeatedCompositeFieldContainer[FileFailure]
    def __init__(self, files: _Optional[_Iterable[_Union[FileContent, _Mapping]]] = ..., failures: _Optional[_Iterable[_Union[FileFailure, _Mapping]]] = ...) -> None: ...
