"""Arithmetic on single floats that the compiler turns into vector instructions.

Logarithms and powers are polynomials, because a table look-up or a call to the C library would be
a scalar step. Densities are to base 2, the base of a float's exponent.
"""

from typing import Any

import numpy as np
from llvmlite.ir import FunctionType, IRBuilder, Value
from numba import float32
from numba.extending import intrinsic
from numpy import float32 as f32

from wsiproc.core.arrays import Float32
from wsiproc.core.jit import helper

Two = tuple[f32, f32]
Three = tuple[f32, f32, f32]

ZERO, ONE = f32(0), f32(1)


@helper
def row(matrix: Float32, index: int) -> Three:
    return matrix[index, 0], matrix[index, 1], matrix[index, 2]


@helper
def dot(first: Three, second: Three) -> f32:
    return muladd(first[0], second[0], muladd(first[1], second[1], first[2] * second[2]))


@helper
def to_level(light: f32, glass: f32) -> f32:
    return muladd(glass + ONE, light, -ONE)


@helper
def to_byte(level: f32) -> np.uint8:
    # Adding 2**23 rounds to a whole number, and leaves it in the float's lowest bits.
    return np.uint8(f32(min(max(level, ZERO), f32(255)) + f32(2**23)).view(np.int32))


@helper
def log2(value: f32) -> f32:
    """The logarithm of a positive value, within 1.2e-4: exponent plus a quartic of the mantissa."""
    bits = f32(value).view(np.int32)
    m = f32(np.int32(bits & 0x7FFFFF)) * f32(2.0**-23)
    curve = _cubic(m, 1.43872573, -0.67778392, 0.32118883, -0.08213064)
    return muladd(m, curve, f32(np.int32((bits >> 23) - 127)))


@helper
def exp2(power: f32) -> f32:
    """`2 ** power`, with `power` clipped to ±60, to a relative error of 1.1e-4."""
    power = min(max(power, f32(-60)), f32(60))
    whole = np.floor(power)
    curve = _cubic(power - whole, 1.0, 0.69542435, 0.22630769, 0.07826796)
    return np.int32(f32(curve).view(np.int32) + (np.int32(whole) << 23)).view(f32)


@helper
def _cubic(x: f32, c0: float, c1: float, c2: float, c3: float) -> f32:
    return muladd(x, muladd(x, muladd(x, f32(c3), f32(c2)), f32(c1)), f32(c0))


def _emit_muladd(_: object, a: object, b: object, c: object) -> tuple[object, object]:
    """`a * b + c` in one instruction where the processor has it, which saves a fifth of the time.

    Unlike `fastmath`, this rounds alike in a loop's vector body and in its scalar tail.
    """

    def generate(context: object, builder: IRBuilder, _: object, values: list[Value]) -> Value:
        kind = values[0].type
        shape = FunctionType(kind, [kind] * 3)
        return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [kind], shape), values)

    return float32(float32, float32, float32), generate


muladd: Any = intrinsic(_emit_muladd)
