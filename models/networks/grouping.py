"""Sums over the tokens that share a row or a column, with the same bits in every run.

A GPU's atomic additions come in any order, which changes the last bits from run to run. Torch uses
them in `index_add` and in the backward pass of `embedding`, so a trainer calls neither on tokens.
Every such sum is a sum of bags: stretches of a sorted list, each added up by one thread.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class Grouping(NamedTuple):
    """A step's T tokens, sorted by an id such as their row, into D groups.

    A common category may have thousands of tokens, too many for one thread. So a group is cut into
    short runs, and its runs are then added. A group that is only padding is empty, and has id 0.
    """

    ids: Tensor  # [D] Rising, up to the padding.
    order: Tensor  # [T] The tokens, group after group.
    last_tokens: Tensor  # [D] The last token of each group. It means nothing in the padding.
    run_starts: Tensor  # Where each run starts in `order`.
    run_numbers: Tensor  # 0, 1, 2, ..., one for each run.
    first_runs: Tensor  # [D] The number of each group's first run.

    @classmethod
    def of(cls, ids: Tensor, most_ids: int) -> "Grouping":
        """For G steps at once: `ids` is [G, T], and every field gets G as its first axis."""
        steps, tokens = ids.shape
        run_length = 1 << (tokens.bit_length() // 2)  # About √T.
        group_count = min(tokens, most_ids)
        run_count = min(group_count + tokens // run_length, tokens)
        positions = torch.arange(tokens, device=ids.device).expand(steps, tokens)

        sorted_ids, order = ids.sort(dim=1, stable=True)
        is_first_of_group = sorted_ids.diff(dim=1, prepend=sorted_ids[:, :1] - 1) > 0
        groups, group_of_token = _stretches(is_first_of_group, group_count)

        # Start a run at each group's first token, and after every `run_length` more.
        position_in_group = positions - groups.gather(1, group_of_token)
        is_first_of_run = position_in_group % run_length == 0
        runs, run_of_token = _stretches(is_first_of_run, run_count)

        # Each group of the padding takes one of the empty runs at the end.
        is_real = groups[:, :-1] < tokens
        more_runs = run_of_token[:, -1:] - group_of_token[:, -1:]
        empty_runs = (positions[:, :group_count] + more_runs).clamp(max=run_count)
        group_starts = groups[:, :-1].clamp(max=tokens - 1)
        return cls(
            ids=sorted_ids.gather(1, group_starts) * is_real,
            order=order,
            last_tokens=order.gather(1, groups[:, 1:] - 1),
            run_starts=runs[:, :-1],
            run_numbers=positions[:, :run_count],
            first_runs=torch.where(is_real, run_of_token.gather(1, group_starts), empty_runs),
        )

    def sums(self, by_token: Tensor) -> Tensor:
        """[T, n] -> [D, n]"""
        return self._of_runs(bag_sums(by_token, self.order, self.run_starts))

    def weighted_sums(self, by_example: Tensor, examples: Tensor, shares: Tensor) -> Tensor:
        """`sums` of by_example[examples] × shares, without making that. The last two are [T]."""
        sorted_examples = examples.index_select(0, self.order)
        sorted_shares = shares.index_select(0, self.order)
        return self._of_runs(bag_sums(by_example, sorted_examples, self.run_starts, sorted_shares))

    def _of_runs(self, by_run: Tensor) -> Tensor:
        return bag_sums(by_run, self.run_numbers, self.first_runs)


def _stretches(is_first: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From a mask [G, T] of the tokens that begin one of at most `count` stretches.

    Returns where each stretch starts, [G, count + 1], which is T for those that do not exist, and
    each token's stretch, [G, T].
    """
    steps, tokens = is_first.shape
    stretch_of_token = is_first.cumsum(1) - 1
    positions = torch.arange(tokens, device=is_first.device).expand(steps, tokens)
    starts = stretch_of_token.new_full((steps, count + 1), tokens)
    return starts.scatter_reduce_(1, stretch_of_token, positions, "amin"), stretch_of_token


def bag_sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None = None) -> Tensor:
    """Bag b is the sum of weights[i] × table[rows[i]], for i from starts[b] to the next start."""
    return embedding_bag(rows, table.contiguous(), starts, mode="sum", per_sample_weights=weights)
