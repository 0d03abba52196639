"""NumPy's other names for what we have, so that `import gradmaker as np` and `np.arctan(x)` find them."""

from gradmaker.autograd import Tensor
from gradmaker.ops import arithmetic, casting, creation, logic, movement, reduction, rounding, trigonometry

absolute = arithmetic.abs
amax = reduction.max
amin = reduction.min
arccos = trigonometry.acos
arccosh = trigonometry.acosh
arcsin = trigonometry.asin
arcsinh = trigonometry.asinh
arctan = trigonometry.atan
arctan2 = trigonometry.atan2
arctanh = trigonometry.atanh
around = rounding.round
asanyarray = creation.asarray
ascontiguousarray = creation.asarray
bitwise_not = logic.bitwise_invert
concatenate = movement.concat
conjugate = arithmetic.conj
copy = casting.clone
invert = logic.bitwise_invert
left_shift = logic.bitwise_left_shift
mod = arithmetic.remainder
ndarray = Tensor
power = arithmetic.pow
right_shift = logic.bitwise_right_shift
true_divide = arithmetic.divide
