"""Walking a pickle's opcodes without importing or calling anything, or holding its data."""

import io
import math
import pickle
import pickletools
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from hpcprof.toolbox.pickles import values
from hpcprof.toolbox.pickles.arguments import LONG_BYTES, Arguments, ScanError
from hpcprof.toolbox.pickles.memo import Memo
from hpcprof.toolbox.pickles.tally import Layout, numpy_layout
from hpcprof.toolbox.pickles.values import Dtype, Import, JoblibArray, Span, Storage, text_of

UNKNOWN = "(a name computed while loading)"
MAX_IMPORTS = 10_000
MAX_STORAGES = 500_000

_OPCODES_PER_CHECK = 1 << 16
_MAX_STACK = 200_000
_HAS_OBJECTS = 1  # among the flags of a dtype


class Scanner:
    """Follows the stack of one or more pickles, and reports each array as it is completed."""

    def __init__(
        self,
        stream: IO[bytes],
        on_array: Callable[[Span, Layout], None],
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.imports: set[Import] = set()
        self.storages: dict[str, Storage] = {}
        self.protocol = 0
        self.opcodes = 0
        self.missing_buffers = self.missing_objects = 0
        self.is_joblib = False
        self._is_in_object_array = False
        self._known_long_bytes = self._last_array_start = 0
        self._stream, self._on_array, self._on_progress = stream, on_array, on_progress
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []  # the stacks below each open MARK
        self._memo = Memo()
        self._arguments = Arguments(stream)
        self._actions = self._make_actions()

    @property
    def unknown_bytes(self) -> int:
        """The size of the long strings and bytes that were not found to be arrays."""
        return self._arguments.long_bytes - self._known_long_bytes

    def scan(self) -> object:
        """Follow one pickle to its end, and give what is known of its value."""
        self._stack, self._marked, self._memo = [], [], Memo()
        read, actions = self._stream.read, self._actions
        try:
            while (code := read(1)) != pickle.STOP:
                if code not in actions:
                    raise ScanError(f"{code!r} is no opcode") if code else EOFError
                actions[code]()
                self.opcodes += 1
                if not self.opcodes % _OPCODES_PER_CHECK:
                    self._trim()
                    self._on_progress()
            return self._stack.pop()
        except IndexError:
            raise ScanError("an opcode lacks its operands") from None

    def scan_torch_legacy(self) -> list[Storage]:
        """After the magic number: the version, the machine, the object and the storages' keys."""
        for _ in range(4):
            self.scan()
        return [self.storages[key] for key in sorted(self.storages)]

    def _make_actions(self) -> dict[bytes, Callable[[], object]]:
        def pushing(make: Callable[..., object], *arguments: Any) -> Callable[[], None]:
            def action() -> None:
                value = make(*arguments)  # which may replace the stack
                self._stack.append(value)

            return action

        read = self._arguments
        by_name: dict[str, Callable[[], object]] = {
            "PROTO": self._read_protocol,
            "FRAME": partial(read.exactly, 8),
            "MARK": self._mark,
            "POP": lambda: self._stack.pop() if self._stack else self._pop_marked(),
            "DUP": pushing(lambda: self._stack[-1]),
            "MEMOIZE": lambda: self._memo.append(self._stack[-1]),
            "PUT": lambda: self._memo.put(read.decimal(), self._stack[-1]),
            "BINPUT": lambda: self._memo.put(read.integer(1), self._stack[-1]),
            "LONG_BINPUT": lambda: self._memo.put(read.integer(4), self._stack[-1]),
            "GET": pushing(lambda: self._memo.get(read.decimal())),
            "BINGET": pushing(lambda: self._memo.get(read.integer(1))),
            "LONG_BINGET": pushing(lambda: self._memo.get(read.integer(4))),
            "INT": pushing(read.decimal),
            "LONG": pushing(read.decimal),
            "BININT": pushing(read.integer, 4, True),
            "BININT1": pushing(read.integer, 1),
            "BININT2": pushing(read.integer, 2),
            "LONG1": pushing(read.long, 1),
            "LONG4": pushing(read.long, 4),
            "FLOAT": pushing(read.line, None),
            "BINFLOAT": self._skip_float,
            "STRING": pushing(read.quoted),
            "UNICODE": pushing(read.line, "raw_unicode_escape"),
            "PERSID": pushing(lambda: self._storage(read.line(None))),
            "BYTEARRAY8": pushing(read.span, 8, None),
            "NEXT_BUFFER": pushing(self._miss_buffer),
            "EMPTY_TUPLE": pushing(tuple),
            "TUPLE": pushing(lambda: self._tuple(self._pop_marked())),
            "GLOBAL": pushing(self._import_lines),
            "INST": pushing(self._instance),
            "STACK_GLOBAL": pushing(self._import_from_stack),
            "REDUCE": pushing(lambda: self._call(*self._pop(2))),
            "NEWOBJ": pushing(lambda: self._new(self._pop(2)[0])),
            "SETITEMS": self._set_items,
            "BUILD": lambda: self._build(self._stack.pop(), self._stack[-1]),
            "BINPERSID": pushing(lambda: self._storage(self._stack.pop())),
        }
        for kind, codec in (("UNICODE", "utf-8"), ("STRING", None), ("BYTES", None)):
            for name, size in ((f"SHORT_BIN{kind}", 1), (f"BIN{kind}", 4), (f"BIN{kind}8", 8)):
                by_name[name] = pushing(read.span, size, codec)
        for n in (1, 2, 3):
            by_name[f"TUPLE{n}"] = pushing(lambda n: values.make_tuple(self._pop(n)), n)
        for n in (1, 2, 4):
            by_name[f"EXT{n}"] = pushing(
                lambda n: self._import("", f"(copyreg extension {read.integer(n)})"), n
            )
        return {
            opcode.code.encode("latin1"): by_name.get(opcode.name) or self._generic(opcode)
            for opcode in pickletools.opcodes
            if opcode.name != "STOP"
        }

    def _generic(self, opcode: pickletools.OpcodeInfo) -> Callable[[], None]:
        """For the opcodes with no argument whose values do not matter: just their stack effect."""
        before, pushed = opcode.stack_before, [None] * len(opcode.stack_after)
        is_marked = pickletools.markobject in before
        popped = before.index(pickletools.markobject) if is_marked else len(before)

        def action() -> None:
            if is_marked:
                self._pop_marked()
            for _ in range(popped):
                self._stack.pop()
            self._stack += pushed

        return action

    def _mark(self) -> None:
        self._marked.append(self._stack)
        self._stack = []

    def _pop_marked(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _trim(self) -> None:
        # A stack this long holds one container's items, and only the last can be operands.
        for stack in (*self._marked, self._stack):
            del stack[:-2000]
        if len(self._marked) + sum(map(len, self._marked)) > _MAX_STACK:
            raise ScanError("it is nested deeper than any pickler writes")

    def _read_protocol(self) -> None:
        self.protocol = self._arguments.integer(1)
        if self.protocol > pickle.HIGHEST_PROTOCOL:
            raise ScanError(f"protocol {self.protocol} is newer than this Python's")

    def _skip_float(self) -> None:
        self._arguments.exactly(8)
        self._stack.append(None)

    def _miss_buffer(self) -> None:
        self.missing_buffers += 1

    def _import(self, module: str | None, name: str | None) -> Import:
        found = Import("", UNKNOWN) if module is None or name is None else Import(module, name)
        self.imports.add(found)
        if _is_joblib_array(found) and self.protocol < 2:
            raise ScanError("joblib wrote it with protocol 0 or 1; save it with a later one")
        if len(self.imports) > MAX_IMPORTS:
            raise ScanError(f"it imports more than {MAX_IMPORTS:,} names")
        return found

    def _import_lines(self) -> Import:
        return self._import(self._arguments.line("utf-8").text, self._arguments.line("utf-8").text)

    def _import_from_stack(self) -> Import:
        self._memo.pin_last_two()
        return self._import(*map(text_of, self._pop(2)))

    def _instance(self) -> None:
        self._import_lines()
        self._pop_marked()

    def _storage(self, reference: object) -> Storage | None:
        if len(self.storages) > MAX_STORAGES:
            raise ScanError(f"it has more than {MAX_STORAGES:,} storages")
        match reference:
            case (Span(text="module"), _, _, Span(length=length)):  # source code, in legacy torch
                self._known_long_bytes += length if length >= LONG_BYTES else 0
                return None
        found = values.parse_storage(reference)
        self.missing_objects += not found
        return self.storages.setdefault(*found) if found else None

    def _tuple(self, items: list[Any]) -> object:
        self._found(values.arrays_in_state(items))
        return values.make_tuple(items)

    def _found(self, arrays: list[tuple[Span, Layout]], header_bytes: int = 0) -> None:
        """Report arrays that lie in strings or bytes, each after a header of that length."""
        for data, layout in arrays:
            if data.start > self._last_array_start:  # arrays that share their bytes count once
                self._last_array_start = data.start
                self._known_long_bytes += data.length if data.length >= LONG_BYTES else 0
                start, length = data.start + header_bytes, data.length - header_bytes
                self._on_array(Span(start, length, data.codec), layout)

    def _new(self, cls: object) -> JoblibArray | None:
        return JoblibArray() if _is_joblib_array(cls) else None

    def _set_items(self) -> None:
        items = self._pop_marked()
        if len(self._stack) > 1 and isinstance(self._stack[-2], JoblibArray):
            self._stack[-2].describe(items[1::2])

    def _joblib_array(self, array: JoblibArray) -> None:
        if array.dtype is None or array.shape is None or self._is_in_object_array:
            raise ScanError(
                "a joblib array's dtype or shape is not understood; "
                "pass joblib.load's result to hpcprof.inspect_object"
            )
        self.is_joblib = True
        if array.dtype.has_objects:  # it follows as a pickle of its own
            outer = self._stack, self._marked, self._memo, self.protocol
            self._is_in_object_array = True
            self.scan()
            self._is_in_object_array = False
            self._stack, self._marked, self._memo, self.protocol = outer
            return
        if array.is_padded:
            self._arguments.exactly(self._arguments.integer(1))
        layout = numpy_layout(array.dtype.dtype, array.shape)
        data = Span(self._stream.tell(), math.prod(array.shape) * layout.itemsize)
        self._arguments.skip(data.length)
        self._on_array(data, layout)

    def _call(self, function: object, arguments: object) -> object:
        if not isinstance(function, Import):
            return None
        match function.module.partition(".")[0], function.name, arguments:
            case "numpy", "dtype", (code, *_):
                return values.parse_dtype(code)
            case "numpy", "_frombuffer", (Span() as data, dtype, shape, *_):
                self._found(values.array_in(data, dtype, shape))
            case "numpy", "_convert_to_stringdtype_kwargs", _:
                return Dtype(np.dtype(object))  # its strings are pickled one by one
            case ("dill", "_import_module", (module, *_)) | ("cloudpickle", "subimport", (module,)):
                self._import(text_of(module), "")
            case "_codecs", "encode", (Span() as text, _):  # bytes, before protocol 3
                return text
            case "torch", "_load_from_bytes", (Span() as data,):
                self._nested_storage(data)
            case "torch", name, (Storage() as storage, _, shape, *rest):
                if values.is_shape(shape):
                    has_dtype = name == "_rebuild_tensor_v3" and len(rest) > 3
                    storage.adopt(shape, rest[3] if has_dtype else None)
        return None

    def _build(self, state: object, target: object) -> None:
        match target, state:
            case Dtype() as dtype, (_, order, *rest):
                if text_of(order) == ">":
                    dtype.dtype = dtype.dtype.newbyteorder(">")
                if len(rest) > 5 and type(rest[5]) is int:
                    dtype.has_objects = bool(rest[5] & _HAS_OBJECTS)
            case JoblibArray() as array, _:
                self._joblib_array(array)

    def _nested_storage(self, data: Span) -> None:
        """Plain pickle holds each storage as the bytes of a whole torch.save."""
        head = data.head
        if data.codec:
            head = head.decode(data.codec, "ignore").encode("latin1", "replace")
        stream = io.BytesIO(head)
        inner = Scanner(stream, lambda *_: None)
        try:
            inner.scan()
            (storage,) = inner.scan_torch_legacy()
        except (EOFError, ScanError, ValueError):
            self._import(None, None)  # loading would unpickle something that went unread
            return
        for name in inner.imports:
            self._import(*name)
        header = head[: stream.tell() + 8]  # with the count of elements
        skip = len(header.decode("latin1").encode(data.codec or "latin1"))
        self._found([(data, storage.layout)], skip)


def _is_joblib_array(value: object) -> bool:
    # scikit-learn once had its own copy, in sklearn.externals.joblib.
    return isinstance(value, Import) and ".".join(value).endswith(
        "joblib.numpy_pickle.NumpyArrayWrapper"
    )
