"""The rdata package's parser, taught the parts of R's format that real Seurat objects hold and it lacks.

Their record of commands keeps functions, and with those the namespaces and packages that they come from.
Importing this module loads rdata.
"""

import struct
from typing import Any

from rdata.parser import DEFAULT_ALTREP_MAP, RObject, RObjectType, parse_data
from rdata.parser._parser import parse_r_object_info
from rdata.parser._xdr import ParserXDR

_INTEGER = struct.Struct(">i")
# R's serialize.c writes a package as it does a namespace, and the base namespace as the base environment.
_READ_AS = {248: RObjectType.NAMESPACE.value, 250: RObjectType.BASEENV.value}
_CELLS_WITH_ATTRIBUTES = {RObjectType.ATTRLANG.value, RObjectType.ATTRLIST.value}
_CELLS = {RObjectType.LANG.value, RObjectType.LIST.value, *_CELLS_WITH_ATTRIBUTES}


class _Parser(ParserXDR):
    """rdata's binary parser, which looks at each object's type first, to skip raw bytes and bytecode."""

    _flags: int | None = None  # of the next object, if they have been read

    def parse_int(self) -> int:
        """Read the next integer, or hand rdata the flags that `parse_R_object` has already read."""
        flags = self._flags
        self._flags = None
        return _INTEGER.unpack(self.file.read(_INTEGER.size))[0] if flags is None else flags

    def parse_R_object(self, reference_list: Any = None, *_: Any, **__: Any) -> RObject:
        """Read the next object. Raw bytes and compiled functions keep their attributes, and no value."""
        references = [] if reference_list is None else reference_list
        flags = self.parse_int()
        kind = flags & 0xFF
        if kind == RObjectType.RAW.value:
            self.parse_string(self.parse_int())
        elif kind == RObjectType.BCODE.value:
            self.parse_int()  # how many of its calls repeat
            self._skip_bytecode(references)
        else:
            self._flags = _READ_AS.get(flags, flags)
            return super().parse_R_object(references)
        info = parse_r_object_info(flags)
        return RObject(info, None, self.parse_R_object(references) if info.attributes else None)

    def _skip_bytecode(self, references: list[RObject]) -> None:
        """Pass over a compiled function's code and constants. Later objects may refer to symbols in it."""
        self.parse_R_object(references)
        for _ in range(self.parse_int()):
            kind = self.parse_int()
            if kind == RObjectType.BCODE.value:
                self._skip_bytecode(references)
            else:
                self._skip_call(kind, references)

    def _skip_call(self, kind: int, references: list[RObject]) -> None:
        """Pass over a constant of bytecode. A call is a chain of cells, each with a tag and an argument."""
        while kind in _CELLS or kind == RObjectType.BCREPDEF.value:
            if kind == RObjectType.BCREPDEF.value:
                self.parse_int()  # the number that later repeats refer to
                kind = self.parse_int()
            if kind in _CELLS_WITH_ATTRIBUTES:
                self.parse_R_object(references)
            self.parse_R_object(references)
            self._skip_call(self.parse_int(), references)
            kind = self.parse_int()
        if kind == RObjectType.BCREPREF.value:
            self.parse_int()
        else:
            self.parse_R_object(references)


def parse(content: bytearray, *, is_workspace: bool) -> Any:
    """The root of the parse tree of an unpacked `.rds` file, or of the workspace that `save` writes."""
    start = len(b"RDX3\n") if is_workspace else 0
    if not content.startswith(b"X\n", start):  # text or a machine's own byte order, which few people ask for
        return parse_data(content, extension=".rda" if is_workspace else ".rds").object  # type: ignore[arg-type]
    data = memoryview(content)[start + len(b"X\n") :]
    parser = _Parser(data, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP)
    parsed = parser.parse_all()
    parser.check_complete()
    return parsed.object
