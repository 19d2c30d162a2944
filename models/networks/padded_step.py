"""One step as the torch back end takes it: tensors of fixed sizes, which `padding.py` fills."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import embedding_bag


class StepSize(NamedTuple):
    """All steps of one size have tensors of the same shapes, and so can share a CUDA graph."""

    is_update: bool
    examples: int  # B, with padding.
    tokens: int  # T, with padding.


class PaddedStep(NamedTuple):
    """One key's examples. A field that a step of its size does not need is empty.

    An example that is padding is a copy of the last real one, with no weight and no tokens. A token
    that is padding has row 0 and a share of zero.

    A GPU's atomic additions come in any order, which would change the last bits from run to run. So
    every sum over tokens is a sum of bags: stretches of a sorted list, each added up by one thread.
    """

    slot: Tensor  # [1]
    inputs: Tensor  # [B, I]
    basis: Tensor  # [B, W]

    # The tokens in the order of their examples, for `pool`.
    token_rows: Tensor  # [T]
    token_shares: Tensor  # [T]
    bag_starts: Tensor  # Where each example's tokens start, and then each bag of padding.

    # The rest is for an update only.
    pace: Tensor  # [1]: the schedule's factor on the learning rate.
    example_count: Tensor  # [1]: without the padding.
    is_real: Tensor  # [B]
    target: Tensor  # [B]
    weight: Tensor  # [B]

    # The tokens in the order of their rows, for `spread`. A common category may have thousands, too
    # many for one thread. So a row's tokens are cut into short runs, and its runs are then added.
    sorted_examples: Tensor  # [T]: each token's example.
    sorted_shares: Tensor  # [T]
    run_starts: Tensor  # Where each run starts among the sorted tokens.
    run_numbers: Tensor  # 0, 1, 2, ..., one for each run.
    first_runs: Tensor  # For each of `touched_rows`, the number of its first run.
    touched_rows: Tensor  # The distinct rows of the tokens, padded with row 0.

    def pool(self, table: Tensor) -> Tensor:
        """For each example, the sum over its tokens of share × table[row]. Returns [B, R]."""
        examples = len(self.inputs)
        if not len(self.token_rows):
            return table.new_zeros(examples, table.shape[1])
        return _bag_sums(table, self.token_rows, self.bag_starts, self.token_shares)[:examples]

    def spread(self, by_example: Tensor) -> Tensor:
        """The transpose of `pool`: from a gradient [B, R] to one for each of `touched_rows`."""
        if not len(self.token_rows):
            return by_example[:0]
        by_run = _bag_sums(
            by_example.contiguous(), self.sorted_examples, self.run_starts, self.sorted_shares
        )
        return _bag_sums(by_run, self.run_numbers, self.first_runs, None)


def _bag_sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
    """Bag b is the sum of weights[i] × table[rows[i]], for i from starts[b] to the next start."""
    return embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)
