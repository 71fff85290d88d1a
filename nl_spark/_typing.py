"""Names for the arrays that pass between modules.

They tell the reader the element type, but not the checker: NumPy's stubs lose it too often.
"""

from typing import Any

from numpy.typing import NDArray

Floats = NDArray[Any]  # float64
Ints = NDArray[Any]
Mask = NDArray[Any]  # bool
