from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "lod", "arrow", "nulls")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LOD_FIELD_NUMBER: _ClassVar[int]
    ARROW_FIELD_NUMBER: _ClassVar[int]
    NULLS_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    lod: _containers.RepeatedCompositeFieldContainer[Level]
    arrow: Arrow
    nulls: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., lod: _Optional[_Iterable[_Union[Level, _Mapping]]] = ..., arrow: _Optional[_Union[Arrow, _Mapping]] = ..., nulls: _Optional[bytes] = ...) -> None: ...

class Level(_message.Message):
    __slots__ = ("lengths",)
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, lengths: _Optional[_Iterable[int]] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ("columns", "arrow", "rows")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ARROW_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    arrow: bytes
    rows: bytes
    def __init__(self, columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., arrow: _Optional[bytes] = ..., rows: _Optional[bytes] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "tensor")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    name: str
    tensor: Tensor
    def __init__(self, name: _Optional[str] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Arrow(_message.Message):
    __slots__ = ("column", "lists")
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    LISTS_FIELD_NUMBER: _ClassVar[int]
    column: str
    lists: str
    def __init__(self, column: _Optional[str] = ..., lists: _Optional[str] = ...) -> None: ...

class UniqueParams(_message.Message):
    __slots__ = ("sorted", "return_inverse", "return_counts", "return_index", "axis", "equal_nan", "consecutive", "index_dtype", "per_sequence", "skip_nulls", "of_sequences")
    SORTED_FIELD_NUMBER: _ClassVar[int]
    RETURN_INVERSE_FIELD_NUMBER: _ClassVar[int]
    RETURN_COUNTS_FIELD_NUMBER: _ClassVar[int]
    RETURN_INDEX_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    EQUAL_NAN_FIELD_NUMBER: _ClassVar[int]
    CONSECUTIVE_FIELD_NUMBER: _ClassVar[int]
    INDEX_DTYPE_FIELD_NUMBER: _ClassVar[int]
    PER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SKIP_NULLS_FIELD_NUMBER: _ClassVar[int]
    OF_SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    sorted: bool
    return_inverse: bool
    return_counts: bool
    return_index: bool
    axis: int
    equal_nan: bool
    consecutive: bool
    index_dtype: str
    per_sequence: bool
    skip_nulls: bool
    of_sequences: bool
    def __init__(self, sorted: bool = ..., return_inverse: bool = ..., return_counts: bool = ..., return_index: bool = ..., axis: _Optional[int] = ..., equal_nan: bool = ..., consecutive: bool = ..., index_dtype: _Optional[str] = ..., per_sequence: bool = ..., skip_nulls: bool = ..., of_sequences: bool = ...) -> None: ...

class UnstackParams(_message.Message):
    __slots__ = ("axis", "num")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    NUM_FIELD_NUMBER: _ClassVar[int]
    axis: int
    num: int
    def __init__(self, axis: _Optional[int] = ..., num: _Optional[int] = ...) -> None: ...

class StackParams(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class UnfoldParams(_message.Message):
    __slots__ = ("axis", "size", "step", "pad_before", "pad_after", "pad_value", "tail")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    PAD_BEFORE_FIELD_NUMBER: _ClassVar[int]
    PAD_AFTER_FIELD_NUMBER: _ClassVar[int]
    PAD_VALUE_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    axis: int
    size: int
    step: int
    pad_before: int
    pad_after: int
    pad_value: Number
    tail: str
    def __init__(self, axis: _Optional[int] = ..., size: _Optional[int] = ..., step: _Optional[int] = ..., pad_before: _Optional[int] = ..., pad_after: _Optional[int] = ..., pad_value: _Optional[_Union[Number, _Mapping]] = ..., tail: _Optional[str] = ...) -> None: ...

class Number(_message.Message):
    __slots__ = ("signed_integer", "unsigned_integer", "real")
    SIGNED_INTEGER_FIELD_NUMBER: _ClassVar[int]
    UNSIGNED_INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    signed_integer: int
    unsigned_integer: int
    real: float
    def __init__(self, signed_integer: _Optional[int] = ..., unsigned_integer: _Optional[int] = ..., real: _Optional[float] = ...) -> None: ...

class FoldParams(_message.Message):
    __slots__ = ("axis", "length", "step", "reduce", "tail")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    axis: int
    length: int
    step: int
    reduce: str
    tail: str
    def __init__(self, axis: _Optional[int] = ..., length: _Optional[int] = ..., step: _Optional[int] = ..., reduce: _Optional[str] = ..., tail: _Optional[str] = ...) -> None: ...

class PadParams(_message.Message):
    __slots__ = ("length", "keep", "side", "pad_value", "return_lengths")
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    SIDE_FIELD_NUMBER: _ClassVar[int]
    PAD_VALUE_FIELD_NUMBER: _ClassVar[int]
    RETURN_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    length: int
    keep: str
    side: str
    pad_value: Number
    return_lengths: bool
    def __init__(self, length: _Optional[int] = ..., keep: _Optional[str] = ..., side: _Optional[str] = ..., pad_value: _Optional[_Union[Number, _Mapping]] = ..., return_lengths: bool = ...) -> None: ...

class HashParams(_message.Message):
    __slots__ = ("mod_by", "num_hash")
    MOD_BY_FIELD_NUMBER: _ClassVar[int]
    NUM_HASH_FIELD_NUMBER: _ClassVar[int]
    mod_by: int
    num_hash: int
    def __init__(self, mod_by: _Optional[int] = ..., num_hash: _Optional[int] = ...) -> None: ...

class HashBucketParams(_message.Message):
    __slots__ = ("mod_by", "scheme", "return_signs", "mask", "mask_value", "salt")
    MOD_BY_FIELD_NUMBER: _ClassVar[int]
    SCHEME_FIELD_NUMBER: _ClassVar[int]
    RETURN_SIGNS_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    MASK_VALUE_FIELD_NUMBER: _ClassVar[int]
    SALT_FIELD_NUMBER: _ClassVar[int]
    mod_by: int
    scheme: str
    return_signs: bool
    mask: bool
    mask_value: Key
    salt: Salt
    def __init__(self, mod_by: _Optional[int] = ..., scheme: _Optional[str] = ..., return_signs: bool = ..., mask: bool = ..., mask_value: _Optional[_Union[Key, _Mapping]] = ..., salt: _Optional[_Union[Salt, _Mapping]] = ...) -> None: ...

class Key(_message.Message):
    __slots__ = ("signed_integer", "unsigned_integer", "text")
    SIGNED_INTEGER_FIELD_NUMBER: _ClassVar[int]
    UNSIGNED_INTEGER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    signed_integer: int
    unsigned_integer: int
    text: str
    def __init__(self, signed_integer: _Optional[int] = ..., unsigned_integer: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class Salt(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, key: _Optional[_Iterable[int]] = ...) -> None: ...

class CrossParams(_message.Message):
    __slots__ = ("mod_by", "scheme", "mask")
    MOD_BY_FIELD_NUMBER: _ClassVar[int]
    SCHEME_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    mod_by: int
    scheme: str
    mask: bool
    def __init__(self, mod_by: _Optional[int] = ..., scheme: _Optional[str] = ..., mask: bool = ...) -> None: ...

class LookupParams(_message.Message):
    __slots__ = ("vocabulary", "oov_buckets", "mask_value")
    VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    OOV_BUCKETS_FIELD_NUMBER: _ClassVar[int]
    MASK_VALUE_FIELD_NUMBER: _ClassVar[int]
    vocabulary: str
    oov_buckets: int
    mask_value: Key
    def __init__(self, vocabulary: _Optional[str] = ..., oov_buckets: _Optional[int] = ..., mask_value: _Optional[_Union[Key, _Mapping]] = ...) -> None: ...

class NamedStep(_message.Message):
    __slots__ = ("name", "parameters")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    parameters: str
    def __init__(self, name: _Optional[str] = ..., parameters: _Optional[str] = ...) -> None: ...

class PipelineParams(_message.Message):
    __slots__ = ("steps",)
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[Op]
    def __init__(self, steps: _Optional[_Iterable[_Union[Op, _Mapping]]] = ...) -> None: ...

class TransformParams(_message.Message):
    __slots__ = ("features", "feature_set", "context", "outputs")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    FEATURE_SET_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedCompositeFieldContainer[Feature]
    feature_set: str
    context: Json
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, features: _Optional[_Iterable[_Union[Feature, _Mapping]]] = ..., feature_set: _Optional[str] = ..., context: _Optional[_Union[Json, _Mapping]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...

class Json(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class Feature(_message.Message):
    __slots__ = ("name", "columns", "steps")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    name: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    steps: _containers.RepeatedCompositeFieldContainer[Op]
    def __init__(self, name: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., steps: _Optional[_Iterable[_Union[Op, _Mapping]]] = ...) -> None: ...

class Op(_message.Message):
    __slots__ = ("unique", "unstack", "stack", "unfold", "fold", "hash", "hash_bucket", "pipeline", "pad", "cross", "lookup", "transform", "step")
    UNIQUE_FIELD_NUMBER: _ClassVar[int]
    UNSTACK_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    UNFOLD_FIELD_NUMBER: _ClassVar[int]
    FOLD_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    HASH_BUCKET_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    CROSS_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    unique: UniqueParams
    unstack: UnstackParams
    stack: StackParams
    unfold: UnfoldParams
    fold: FoldParams
    hash: HashParams
    hash_bucket: HashBucketParams
    pipeline: PipelineParams
    pad: PadParams
    cross: CrossParams
    lookup: LookupParams
    transform: TransformParams
    step: NamedStep
    def __init__(self, unique: _Optional[_Union[UniqueParams, _Mapping]] = ..., unstack: _Optional[_Union[UnstackParams, _Mapping]] = ..., stack: _Optional[_Union[StackParams, _Mapping]] = ..., unfold: _Optional[_Union[UnfoldParams, _Mapping]] = ..., fold: _Optional[_Union[FoldParams, _Mapping]] = ..., hash: _Optional[_Union[HashParams, _Mapping]] = ..., hash_bucket: _Optional[_Union[HashBucketParams, _Mapping]] = ..., pipeline: _Optional[_Union[PipelineParams, _Mapping]] = ..., pad: _Optional[_Union[PadParams, _Mapping]] = ..., cross: _Optional[_Union[CrossParams, _Mapping]] = ..., lookup: _Optional[_Union[LookupParams, _Mapping]] = ..., transform: _Optional[_Union[TransformParams, _Mapping]] = ..., step: _Optional[_Union[NamedStep, _Mapping]] = ...) -> None: ...

class UniqueRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: UniqueParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[UniqueParams, _Mapping]] = ...) -> None: ...

class UniqueResponse(_message.Message):
    __slots__ = ("values", "inverse", "counts", "indices")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INVERSE_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    values: Tensor
    inverse: Tensor
    counts: Tensor
    indices: Tensor
    def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., inverse: _Optional[_Union[Tensor, _Mapping]] = ..., counts: _Optional[_Union[Tensor, _Mapping]] = ..., indices: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class UnstackRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: UnstackParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[UnstackParams, _Mapping]] = ...) -> None: ...

class UnstackResponse(_message.Message):
    __slots__ = ("pieces",)
    PIECES_FIELD_NUMBER: _ClassVar[int]
    pieces: Tensor
    def __init__(self, pieces: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class StackRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: StackParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[StackParams, _Mapping]] = ...) -> None: ...

class StackResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: Tensor
    def __init__(self, output: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class UnfoldRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: UnfoldParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[UnfoldParams, _Mapping]] = ...) -> None: ...

class UnfoldResponse(_message.Message):
    __slots__ = ("windows",)
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    windows: Tensor
    def __init__(self, windows: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class FoldRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: FoldParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[FoldParams, _Mapping]] = ...) -> None: ...

class FoldResponse(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: Tensor
    def __init__(self, output: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class PadRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: PadParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[PadParams, _Mapping]] = ...) -> None: ...

class PadResponse(_message.Message):
    __slots__ = ("padded", "lengths")
    PADDED_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    padded: Tensor
    lengths: Tensor
    def __init__(self, padded: _Optional[_Union[Tensor, _Mapping]] = ..., lengths: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class HashRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: HashParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[HashParams, _Mapping]] = ...) -> None: ...

class HashResponse(_message.Message):
    __slots__ = ("buckets",)
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    buckets: Tensor
    def __init__(self, buckets: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class HashBucketRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: HashBucketParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[HashBucketParams, _Mapping]] = ...) -> None: ...

class HashBucketResponse(_message.Message):
    __slots__ = ("buckets", "signs")
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    SIGNS_FIELD_NUMBER: _ClassVar[int]
    buckets: Tensor
    signs: Tensor
    def __init__(self, buckets: _Optional[_Union[Tensor, _Mapping]] = ..., signs: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class CrossRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Table
    params: CrossParams
    def __init__(self, input: _Optional[_Union[Table, _Mapping]] = ..., params: _Optional[_Union[CrossParams, _Mapping]] = ...) -> None: ...

class CrossResponse(_message.Message):
    __slots__ = ("buckets",)
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    buckets: Tensor
    def __init__(self, buckets: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class LookupRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: LookupParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[LookupParams, _Mapping]] = ...) -> None: ...

class LookupResponse(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: Tensor
    def __init__(self, ids: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class ApplyRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: NamedStep
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[NamedStep, _Mapping]] = ...) -> None: ...

class ApplyResponse(_message.Message):
    __slots__ = ("outputs",)
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.MessageMap[str, Tensor]
    def __init__(self, outputs: _Optional[_Mapping[str, Tensor]] = ...) -> None: ...

class PipelineRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Tensor
    params: PipelineParams
    def __init__(self, input: _Optional[_Union[Tensor, _Mapping]] = ..., params: _Optional[_Union[PipelineParams, _Mapping]] = ...) -> None: ...

class PipelineResponse(_message.Message):
    __slots__ = ("outputs",)
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.MessageMap[str, Tensor]
    def __init__(self, outputs: _Optional[_Mapping[str, Tensor]] = ...) -> None: ...

class TransformRequest(_message.Message):
    __slots__ = ("input", "params")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    input: Table
    params: TransformParams
    def __init__(self, input: _Optional[_Union[Table, _Mapping]] = ..., params: _Optional[_Union[TransformParams, _Mapping]] = ...) -> None: ...

class TransformResponse(_message.Message):
    __slots__ = ("outputs",)
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.MessageMap[str, Tensor]
    def __init__(self, outputs: _Optional[_Mapping[str, Tensor]] = ...) -> None: ...

class TensorHeader(_message.Message):
    __slots__ = ("name", "dtype", "shape", "byte_size", "arrow")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    BYTE_SIZE_FIELD_NUMBER: _ClassVar[int]
    ARROW_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    byte_size: int
    arrow: Arrow
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., byte_size: _Optional[int] = ..., arrow: _Optional[_Union[Arrow, _Mapping]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("header", "chunk")
    class Header(_message.Message):
        __slots__ = ("op", "tensors")
        OP_FIELD_NUMBER: _ClassVar[int]
        TENSORS_FIELD_NUMBER: _ClassVar[int]
        op: Op
        tensors: _containers.RepeatedCompositeFieldContainer[TensorHeader]
        def __init__(self, op: _Optional[_Union[Op, _Mapping]] = ..., tensors: _Optional[_Iterable[_Union[TensorHeader, _Mapping]]] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    header: RunRequest.Header
    chunk: bytes
    def __init__(self, header: _Optional[_Union[RunRequest.Header, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("header", "chunk")
    class Header(_message.Message):
        __slots__ = ("tensors",)
        TENSORS_FIELD_NUMBER: _ClassVar[int]
        tensors: _containers.RepeatedCompositeFieldContainer[TensorHeader]
        def __init__(self, tensors: _Optional[_Iterable[_Union[TensorHeader, _Mapping]]] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    header: RunResponse.Header
    chunk: bytes
    def __init__(self, header: _Optional[_Union[RunResponse.Header, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class InfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("version", "device", "backend", "ops", "limits", "vocabularies", "feature_sets")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class VocabulariesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Vocabulary
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Vocabulary, _Mapping]] = ...) -> None: ...
    class FeatureSetsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: FeatureSet
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[FeatureSet, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    VOCABULARIES_FIELD_NUMBER: _ClassVar[int]
    FEATURE_SETS_FIELD_NUMBER: _ClassVar[int]
    version: str
    device: str
    backend: str
    ops: _containers.RepeatedScalarFieldContainer[str]
    limits: _containers.ScalarMap[str, int]
    vocabularies: _containers.MessageMap[str, Vocabulary]
    feature_sets: _containers.MessageMap[str, FeatureSet]
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., backend: _Optional[str] = ..., ops: _Optional[_Iterable[str]] = ..., limits: _Optional[_Mapping[str, int]] = ..., vocabularies: _Optional[_Mapping[str, Vocabulary]] = ..., feature_sets: _Optional[_Mapping[str, FeatureSet]] = ...) -> None: ...

class FeatureSet(_message.Message):
    __slots__ = ("digest", "inputs", "null_values", "outputs", "input_options", "label_inputs", "choices")
    class InputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class InputOptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class LabelInputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NULL_VALUES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    INPUT_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    LABEL_INPUTS_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    digest: str
    inputs: _containers.ScalarMap[str, str]
    null_values: _containers.RepeatedScalarFieldContainer[str]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    input_options: _containers.ScalarMap[str, str]
    label_inputs: _containers.ScalarMap[str, str]
    choices: _containers.RepeatedCompositeFieldContainer[Choice]
    def __init__(self, digest: _Optional[str] = ..., inputs: _Optional[_Mapping[str, str]] = ..., null_values: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ..., input_options: _Optional[_Mapping[str, str]] = ..., label_inputs: _Optional[_Mapping[str, str]] = ..., choices: _Optional[_Iterable[_Union[Choice, _Mapping]]] = ...) -> None: ...

class Choice(_message.Message):
    __slots__ = ("name", "inputs", "outputs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    inputs: _containers.RepeatedScalarFieldContainer[str]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...

class Vocabulary(_message.Message):
    __slots__ = ("size", "digest", "dtype")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    size: int
    digest: str
    dtype: str
    def __init__(self, size: _Optional[int] = ..., digest: _Optional[str] = ..., dtype: _Optional[str] = ...) -> None: ...
