"""A check that often comes close to an alarm asks for more evidence.

That is the last defence, against whatever a stream does by nature and no variance describes. Rises
and falls have a bar each, since a burst only adds rows. An alarm that clears the bar by far leaves
it where it is, so a gross fault is caught however often it comes.
"""

from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.learning.guard.records import Burstiness
from fourier_beam.operators.learning.guard.rules import Rule

# Evidence is a close call from this share of the bar, and a narrow alarm up to this multiple of it.
_CLOSE = 0.6
_NARROW = 4.0
# A narrow alarm counts as one call, and each call past a rule's free ones doubles the bar.
_CLOSE_CALL_WEIGHT = 0.5
_FADING = 0.01  # The share of the calls that is forgotten in a cycle.


@helper
def bar(learned: Burstiness, rule: Rule, is_rise: bool) -> float:
    """The multiple of the job's threshold that an alarm's surprise must pass."""
    calls = learned.calls_above if is_rise else learned.calls_below
    return 2.0 ** max(calls - rule.free_calls, 0.0)


@helper
def note_height(learned: Burstiness, height: float, is_rise: bool) -> None:
    """`height` is the pool's evidence as a multiple of the bar, so above 1 it raises an alarm."""
    if height > 1:
        learned.close_call = 0
        if height < _NARROW:
            _count_call(learned, is_rise, 1.0)
    elif height > _CLOSE:
        learned.close_call = 1 if is_rise else -1


@helper
def end_pool(learned: Burstiness) -> None:
    """Only now does a close call count, or a fault would raise the bar as its evidence grew."""
    if learned.close_call != 0:
        _count_call(learned, learned.close_call > 0, _CLOSE_CALL_WEIGHT)
        learned.close_call = 0


@helper
def fade(learned: Burstiness, bins_in_cycle: int) -> None:
    """Call it once in each bin."""
    memory = 1 - _FADING / bins_in_cycle
    learned.calls_above *= memory
    learned.calls_below *= memory


@helper
def _count_call(learned: Burstiness, is_rise: bool, weight: float) -> None:
    if is_rise:
        learned.calls_above += weight
    else:
        learned.calls_below += weight
