"""What the stand-in has. `test_stand_in.py` checks every entry against the real package.

Parameters are listed in CuPy's order. Any other name or keyword is refused.
"""

REDUCTION, TYPED_REDUCTION = "axis out keepdims", "axis dtype out keepdims"

FUNCTIONS = {
    **dict.fromkeys(["all", "any", "max", "min"], f"a {REDUCTION}"),
    **dict.fromkeys(["sum", "prod"], f"a {TYPED_REDUCTION}"),
    **dict.fromkeys(["argmax", "argmin"], f"a {TYPED_REDUCTION}"),
    **dict.fromkeys(["cumsum", "cumprod"], "a axis dtype"),
    **dict.fromkeys(["sort", "argsort"], "a axis kind"),
    **dict.fromkeys(["empty", "zeros", "ones"], "shape dtype order"),
    **dict.fromkeys(["zeros_like", "ones_like"], "a dtype order"),
    **dict.fromkeys(["concatenate", "stack"], "tup axis"),
    **dict.fromkeys(["tril", "triu"], "m k"),
    **dict.fromkeys(["dot", "vdot"], "a b"),
    **dict.fromkeys(["real", "imag"], "val"),
    **dict.fromkeys(["flatnonzero", "nonzero"], "a"),
    "arange": "start stop step dtype",
    "array": "obj dtype copy order subok ndmin blocking",
    "asarray": "a dtype order copy blocking",
    "ascontiguousarray": "a dtype",
    "asnumpy": "a stream order out blocking",
    "broadcast_arrays": "*",
    "broadcast_to": "array shape",
    "clip": "a a_min a_max",
    "copyto": "dst src casting where",
    "empty_like": "prototype dtype order",
    "eye": "N M k dtype",
    "from_dlpack": "array",
    "full": "shape fill_value dtype",
    "matmul": "* out",
    "moveaxis": "a source destination",
    "promote_types": "type1 type2",
    "put_along_axis": "arr indices values axis",
    "searchsorted": "a v side",
    "swapaxes": "a axis1 axis2",
    "take": "a indices axis",
    "take_along_axis": "a indices axis",
    "tensordot": "a b axes",
    "tri": "N M k dtype",
    "where": "condition x y",
}

METHODS = {
    **dict.fromkeys(["all", "any", "max", "min"], REDUCTION),
    **dict.fromkeys(["sum", "prod", "mean"], TYPED_REDUCTION),
    **dict.fromkeys(["copy", "ravel"], "order"),
    **dict.fromkeys(["conj", "item", "tolist"], ""),
    "astype": "dtype order casting subok copy",
    "diagonal": "offset axis1 axis2",
    "fill": "value",
    "get": "stream order out blocking",
    "reshape": "* order",
    "set": "arr stream",
    "squeeze": "axis",
    "swapaxes": "axis1 axis2",
    "transpose": "*",
    "view": "dtype",
}

LINALG = {
    **dict.fromkeys(["cholesky", "det", "eig", "inv", "slogdet"], "a"),
    **dict.fromkeys(["eigh", "eigvalsh"], "a UPLO"),
    "qr": "a mode",
    "solve": "a b",
    "svd": "a full_matrices compute_uv",
}

FFT = {
    **dict.fromkeys(["fftn", "ifftn"], "a s axes norm"),
    **dict.fromkeys(["rfft", "irfft"], "a n axis norm"),
}

UFUNCS = """
abs add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_invert bitwise_left_shift
bitwise_or bitwise_right_shift bitwise_xor cbrt ceil conj copysign cos cosh divide equal exp exp2 expm1 floor
floor_divide fmod frexp greater greater_equal hypot isfinite isinf isnan ldexp less less_equal log log10 log1p
log2 logaddexp maximum minimum multiply negative nextafter not_equal power
remainder rint sign signbit sin sinh sqrt square subtract tan tanh trunc
""".split()  # noqa: SIM905

SPECIAL = """
beta betaln digamma erf erfc erfcinv erfcx erfinv gamma gammaln i0 i0e i1 i1e log_ndtr logit ndtri polygamma
rel_entr
""".split()  # noqa: SIM905

SPECIAL_WIDENS_HALVES = set(SPECIAL) - {"erfinv", "erfcinv", "ndtri", "polygamma", "rel_entr"}
"""These give float64 for float16."""

SPECIAL_TAKES_COMPLEX = {"gamma", "digamma"}

AT_DTYPES = {
    "add": "int32 int64 uint32 uint64 float16 float32 float64",
    "maximum": "int32 int64 uint32 uint64 float32 float64",
    "minimum": "int32 int64 uint32 uint64 float32 float64",
}
