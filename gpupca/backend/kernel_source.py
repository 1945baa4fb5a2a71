"""The text of kernels.cu for given types. It is apart from CuPy so that it can be compiled without it."""

from importlib.resources import files

_SOURCE = files(__package__).joinpath("kernels.cu").read_text(encoding="utf-8")
_C_TYPES = {"float16": "__half", "float32": "float", "float64": "double"}


def kernel_source(given: str, made: str) -> str:
    """The kernels for values of type `given`, with dense blocks of type `made`."""
    # These are not templates, because CuPy's cache on disk leaves out whatever names a template.
    half = "#include <cuda_fp16.h>\n#define OUT_IS_HALF\n" if made == "float16" else ""
    return f"{half}typedef {_C_TYPES[given]} In;\ntypedef {_C_TYPES[made]} Out;\n{_SOURCE}"
