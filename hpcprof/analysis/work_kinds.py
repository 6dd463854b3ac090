"""The one table of well-known libraries and functions, and the kind of work that each does."""

import re
from typing import NamedTuple

FORMATTING, PARSING, PICKLING = "formatting text", "parsing text", "pickling"
COMPRESSING, FFT, BLAS = "compressing", "FFT", "BLAS"
ALLOCATING, COPYING = "allocating", "copying"


class Known(NamedTuple):
    """Each pattern matches from the start of a name. Any one of them is enough."""

    kind: str
    libraries: str = ""
    functions: str = ""
    python: str = ""  # searched for in "file:function"
    interpreter: str = ""  # CPython's own functions, which the tree of samples leaves out
    # Functions that serve text and binary data alike. They count if their callees do.
    doubtful: str = ""
    is_helper: bool = False  # below another kind, it is part of that


# The first row that matches wins.
TABLE = (
    Known(
        FORMATTING,
        functions=r"_*(IO_)?v?(f|s|sn|as|d)?printf|_*printf_(fp|buffer)|_*q?[efg]cvt|quadmath_snp"
        r"|std::(__cxx11::)?(num_put|to_chars|to_string|__ostream_insert)"
        r"|std::(basic_)?ostream(<.*>)?::(_M_insert|operator<<)|(\S+ )?fmt::v\d+::"
        r"|for_write_(seq|int)_(fmt|lis)|f90io_(sc_\w+_)?(fmt_write|ldw)"
        r"|encoder_(call|listencode)|csv_writerow|dragon4_|Dragon4_|objToJSON",
        libraries=r"writers\.cpython",
        python=r"/numpy/lib/\w*npyio\w*\.py:savetxt$|/json/encoder\.py:|/pandas/io/formats/csvs\.py:"
        r"|/numpy/_?core/arrayprint\.py:|/yaml/(emitter|representer|serializer)\.py:",
        interpreter=r"PyOS_double_to_string|PyUnicode_Format$|float_repr|float___format__"
        r"|_Py(Float|Long)_FormatAdvancedWriter|do_string_format|long_to_decimal_string",
        # A call that ends in a jump leaves only the library's unnamed functions on the stack.
        doubtful=r"_gfortran_(st_write|transfer_\w+_write)|libgfortran\S*\+0x",
    ),
    Known(
        PARSING,
        functions=r"_*(isoc\d+_|IO_)?v?(f|s)?scanf|_*(GI_+|isoc\d+_)?(strto(d|f|ld|u?ll?)|ato[fil])"
        r"(_l)?(_internal)?$|std::(__cxx11::)?(num_get|from_chars)"
        r"|std::(basic_)?istream(<.*>)?::(_M_extract|operator>>)"
        r"|for_read_(seq|int)_(fmt|lis)|f90io_(sc_\w+_)?(fmt_read|ldr)"
        r"|scan_once_unicode|Reader_iternext|Foam::ISstream::read$",
        libraries=r"(pandas_parser|parsers)\.cpython",
        python=r"/numpy/lib/\w*npyio\w*\.py:(loadtxt|genfromtxt)$|/json/decoder\.py:"
        r"|/pandas/io/parsers/|/yaml/(scanner|parser|composer|constructor)\.py:",
        interpreter=r"PyFloat_FromString|PyOS_string_to_double|PyLong_FromUnicodeObject",
        doubtful=r"_gfortran_(st_read|transfer_(real|integer|complex|array)(128)?$)"
        r"|libgfortran\S*\+0x",
    ),
    Known(
        PICKLING,
        libraries=r"_pickle\.",
        functions=r"__pyx_f_6mpi4py_3MPI_(pickle_|cdumps|cloads)",
        python=r"/pickle\.py:|/cloudpickle/|/dill/",
        interpreter=r"_pickle_(dumps?|loads?|Pickler_dump|Unpickler_load)",
    ),
    Known(
        COMPRESSING,
        libraries=r"lib(z|z-ng|bz2|lzma|zstd|lz4|snappy|blosc2?|aec|sz|zfp|deflate)[.-]"
        r"|(zlib|_bz2|_lzma|_zstd|blosc\w*)\.(cpython|abi3)",
        functions=r"(de|in)flate(_fast|_slow)?$|ZSTD_|LZ4_|BZ2_|lzma_code|blosc2?_|xdr3dfcoord",
    ),
    Known(
        FFT,
        libraries=r"lib(s|d)?fftw|_?(py)?pocketfft|libheffte",
        functions=r"[sd]?fftw[fl]?_|mkl_dft_|Dfti|kiss_fft|kf_work"
        r"|(\S+ )?(pocketfft|ducc0::\w*fft)",
    ),
    Known(
        BLAS,
        libraries=r"lib(c?blas|(scipy_)?openblas|mkl_(core|def|avx|mc)|blis|lapack|flame|flexiblas"
        r"|sci_|armpl|nvpl_(blas|lapack)|essl|[st]?atlas)",
        functions=r"(cblas_)?[sdcz](gemm|gemv|symm|hemm|syr2?k|her2?k|tr[ms][mv]|axpy|getrf|potrf)"
        r"(_|_64_|_kernel\w*)?$|mkl_(blas|lapack)_",
    ),
    Known(
        ALLOCATING,
        libraries=r"lib(jemalloc|tcmalloc|mimalloc|tbbmalloc)",
        functions=r"_*(GI_+)?(libc_|int_)?(m|c|re)alloc$|_*(GI_+)?(libc_|int_)?c?free$"
        r"|_*(posix_|int_|mid_)?memalign$|aligned_alloc$|malloc_consolidate|operator (new|delete)"
        r"|for_(de)?alloc",
        is_helper=True,
    ),
    Known(
        COPYING,
        functions=r"_*(intel_\w*)?mem(cpy|move|set|pcpy)|_gfortran_internal_(un)?pack"
        r"|_?(aligned_)?(strided|contig)_to_(strided|contig)",
        is_helper=True,
    ),
)
KINDS = tuple(row.kind for row in TABLE)


def row_of(function: str, kind: str, library: str, file: str) -> int:
    """The place in TABLE of a frame of the tree of samples; -1 if it has none."""
    for number, row in enumerate(TABLE):
        if kind == "python":
            if row.python and re.search(row.python, f"{file}:{function}"):
                return number
        elif kind == "native" and (
            matches(row.libraries, library) or matches(row.functions, function)
        ):
            return number
    return -1


def matches(pattern: str, name: str) -> bool:
    return bool(pattern and re.match(pattern, name))
