"""The ops as methods, declared once for `Client` and `AsyncClient`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Never

from tensorops.features.feature_set import FeatureSet
from tensorops.ops import Feature, Op, Pipeline, Step, Transform
from tensorops.ops.hashing import CrossScheme, Scheme
from tensorops.ops.layout import Tail
from tensorops.sdk import signatures as returns
from tensorops.sdk.models import ABSENT


class Methods:
    """A method that has no body gets one from its decorator, which calls the step of its name.

    Each method takes `dim` and `dimension` for `axis`, and `hash_size` for `mod_by`.
    """

    @returns.unique_result
    def unique(
        self,
        x: Any,
        /,
        *,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        return_index: bool = False,
        axis: int | None = ABSENT,
        equal_nan: bool = False,
        consecutive: bool = False,
        index_dtype: Literal["int32", "int64"] = "int64",
        per_sequence: bool = False,
        skip_nulls: bool = False,
        of_sequences: bool = False,
        **spellings: int | None,
    ) -> Any:
        """The distinct elements of `x`, or with `axis` its distinct slices.

        The result has `values`, and as asked `inverse`, `counts` and `indices`; it unpacks in
        that order. `sorted=False` gives the order of first appearance. Each NaN is a value of its
        own unless `equal_nan`. `consecutive` merges neighbours only, and `per_sequence` works
        inside each sequence of a `Ragged`. With `skip_nulls` a null is no value, and its `inverse`
        is -1. Of a `Ragged` or a column of lists, `axis=0` compares the rows inside the sequences;
        `of_sequences` compares the sequences themselves.
        """

    @returns.dense_list
    def unstack(
        self, x: Any, /, axis: int = ABSENT, num: int | None = None, **spellings: int
    ) -> Any:
        """The slices of `x` along `axis` (default 0), as a list. `num` must be their number."""

    @returns.dense_tensor
    def stack(self, pieces: Any, /, axis: int = ABSENT, **spellings: int) -> Any:
        """Join pieces along a new `axis` (default 0). A piece that is `None` stands for zeros."""

    @returns.any_tensor
    def unfold(
        self,
        x: Any,
        /,
        axis: int = ABSENT,
        size: int = ABSENT,
        step: int = 1,
        *,
        pad_before: int = 0,
        pad_after: int = 0,
        pad_value: float = 0,
        tail: Tail = "drop",
        **spellings: int,
    ) -> Any:
        """Windows of `size` along `axis`, as `torch.Tensor.unfold`, after any padding.

        On a `Ragged`, each sequence is padded and cut into windows on its own. `tail="pad"` pads
        what is left after the last whole window to one more.
        """

    @returns.dense_tensor
    def fold(
        self,
        windows: Any,
        /,
        axis: int = ABSENT,
        length: int = ABSENT,
        step: int = 1,
        reduce: Literal["sum", "mean"] = "sum",
        *,
        tail: Tail = "drop",
        **spellings: int,
    ) -> Any:
        """Put windows back along an `axis` of `length`. Overlaps add up, and gaps are 0.

        `tail` is the one that unfold made the windows with.
        """

    @returns.padded
    def pad(
        self,
        x: Any,
        /,
        length: int = ABSENT,
        *,
        keep: Literal["first", "last"] = "first",
        side: Literal["right", "left"] = "right",
        pad_value: float = 0,
        return_lengths: bool = False,
        **spellings: Never,
    ) -> Any:
        """Each innermost sequence, or each row of a dense `[B, T, ...]`, cut or padded to `length`.

        A longer one keeps its first or last rows, and `side` is where the padding goes. With
        `return_lengths`, the pair `padded, lengths`, which counts the rows kept.
        """

    @returns.any_tensor
    def hash(self, x: Any, /, mod_by: int = ABSENT, num_hash: int = 1, **spellings: int) -> Any:
        """XXH64 of each row with the seeds below `num_hash`, modulo `mod_by` (default 100000).

        Integers `[..., D]` give `[..., num_hash, 1]`, and `[N]` counts as `[N, 1]`. Their width
        changes the result.
        """

    @returns.buckets
    def hash_bucket(
        self,
        x: Any,
        /,
        mod_by: int = ABSENT,
        *,
        scheme: Scheme = ABSENT,
        return_signs: bool = False,
        mask: bool = False,
        mask_value: int | str | None = None,
        salt: int | Sequence[int] | None = None,
        **spellings: int,
    ) -> Any:
        """The bucket of each element, as the system named by `scheme` computes it.

        With `return_signs` (sklearn only), the pair `buckets, signs`. `mask` keeps bucket 0 for
        nulls, and `mask_value` sends that value there too. `salt` is that of Keras's `Hashing`.
        """

    @returns.of_columns
    def cross(
        self,
        columns: Any,
        /,
        mod_by: int = ABSENT,
        *,
        scheme: CrossScheme = ABSENT,
        mask: bool = False,
        **spellings: int,
    ) -> Any:
        """One bucket for each row of a list of columns, or of a table, in the order given.

        `mask` keeps bucket 0 for rows that have a null.
        """

    @returns.any_tensor
    def lookup(
        self,
        x: Any,
        /,
        vocabulary: str = ABSENT,
        *,
        oov_buckets: int = 1,
        mask_value: int | str | None = None,
        **unknown: Never,
    ) -> Any:
        """The id of each element in the server's `vocabulary`, which is `name` or `name@digest`.

        A null and `mask_value` are 0, an unknown value is one of 1 to `oov_buckets`, and row i is
        `1 + oov_buckets + i`, as in Keras's lookup layers with a mask token.
        """

    @returns.any_tensor
    def fill_null(self, x: Any, /, value: float | str = ABSENT, **unknown: Never) -> Any:
        """`x` with `value` in place of each null and each NaN."""

    @returns.any_tensor
    def clip(
        self, x: Any, /, min: float | None = None, max: float | None = None, **unknown: Never
    ) -> Any:
        """Each number, raised to at least `min` and lowered to at most `max`."""

    @returns.any_tensor
    def log(self, x: Any, /, offset: float = 0, **unknown: Never) -> Any:
        """ln(x + offset) as float32, with the same bits on every machine."""

    @returns.any_tensor
    def standardize(
        self, x: Any, /, mean: float | None = None, std: float | None = None, **unknown: Never
    ) -> Any:
        """(x - mean) / max(std, 1e-7) as float32."""

    @returns.any_tensor
    def bucketize(
        self,
        x: Any,
        /,
        boundaries: Sequence[float] | None = None,
        *,
        quantiles: int | None = None,
        mask: bool = False,
        **unknown: Never,
    ) -> Any:
        """For each number, how many `boundaries` are at most that. `mask` keeps 0 for nulls."""

    @returns.any_tensor
    def lower(self, x: Any, /, **unknown: Never) -> Any:
        """Each string with A to Z in lower case."""

    @returns.any_tensor
    def strip_punctuation(self, x: Any, /, **unknown: Never) -> Any:
        """Each string without its ASCII punctuation."""

    @returns.ragged
    def split(self, x: Any, /, separator: str | None = None, **unknown: Never) -> Any:
        """A `Ragged` of each string's pieces: by default its words, and with "" its characters."""

    @returns.dense_or_ragged
    def minhash(self, x: Any, /, num_perm: int = 128, seed: int = 1, **unknown: Never) -> Any:
        """datasketch's signature of each innermost sequence, or of each row of a dense input."""

    @returns.dense_or_ragged
    def one_hot(
        self, x: Any, /, size: int | None = None, *, unknown_id: int | None = None, **unknown: Never
    ) -> Any:
        """float32 `[rows, size]`, with a 1 in the place of each id that a row has."""

    @returns.last_step
    def pipeline(self, x: Any, /, *steps: Step) -> Any:
        """Run ops one after another in one call, and return what the last one returns."""
        return self._call(Pipeline, x, {"steps": steps})

    @returns.by_feature
    def transform(
        self,
        table: Any,
        /,
        features: Mapping[str, Feature | Mapping[str, Any]] | str | FeatureSet,
        *,
        context: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> Any:
        """Run each feature's pipeline on its columns of `table`, all in one call.

        `table` is an Arrow table or batch, a pandas or Polars frame, or a dict of any inputs. A
        feature is a `Feature`, or its JSON as a dict. The result has, by feature, what
        `pipeline` would return.

        `features` may instead name a version of a feature set, such as "ranker/1". The table may
        then be a list of dicts too, and `context` has the inputs that all rows share. `outputs`
        chooses features, groups and labels by name, and only their inputs are then needed.
        `embedded()` also takes the fitted `FeatureSet` itself.
        """
        if isinstance(features, FeatureSet):
            features = self._reference_to(features)
        if isinstance(features, str):
            return self._call_set(features, table, context, outputs)
        given: dict[str, object] = {"features": features}
        if context is not None or outputs is not None:  # The op says that they need a feature set.
            given |= {"context": context, "outputs": outputs}
        return self._call(Transform, table, given)

    def _call(self, kind: type[Op], x: Any, params: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _reference_to(self, fitted: FeatureSet) -> str:
        raise NotImplementedError

    def _call_set(
        self, reference: str, table: Any, context: Mapping[str, Any] | None, outputs: object
    ) -> Any:
        raise NotImplementedError
