"""Arrays as callers give them and as kernels take them: devices, operands, specs and results."""
