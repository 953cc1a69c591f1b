"""`Array`, tracing, `Function`, `jit` and the other transforms of Python functions."""

from canter.core.array import Array, Tracer, wrap
from canter.core.custom import custom_jvp, custom_vjp
from canter.core.dimension import Dimension, as_shape, as_size, public_shape
from canter.core.dlpack import from_dlpack
from canter.core.function import Function
from canter.core.jit import jit
from canter.core.specs import DimensionInputInfo, InputInfo, NamedDimension, ShapeBounds, TensorSpec
from canter.core.staging import staged
from canter.core.trace import compile, trace
from canter.core.tracing import as_array, as_value, bind, host_array, is_tracing, trace_block
