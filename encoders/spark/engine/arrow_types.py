"""Arrow's types that Spark lacks, and the ones that stand in for them."""

import pyarrow as pa

_STAND_INS = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.large_string(): pa.string(),
    pa.null(): pa.string(),
}


def in_spark(dtype: pa.DataType) -> pa.DataType:
    """The type that holds the same values, or the type itself if it needs no other or has none."""
    if pa.types.is_dictionary(dtype):
        return in_spark(dtype.value_type)
    return pa.string() if str(dtype) == "string_view" else _STAND_INS.get(dtype, dtype)
