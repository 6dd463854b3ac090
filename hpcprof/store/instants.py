"""The instants: pseudo-random moments of the wall clock on which all ranks agree without a message.

Time is cut into slots of 2 ms, each with one instant, which goes by its slot's number. At level L,
a cell of 2**L slots keeps one of the two instants that its halves have at level L - 1. So a rank
can drop half of its instants, and keep the same ones as every other rank.
native/core/instants.h computes the same.
"""

SLOT_BITS = 21
MOST_INSTANTS, FEWEST_INSTANTS, _INSTANTS_ALONE = 2048, 32, 256
_ALL_RANKS_INSTANTS = 1 << 20
_WORD = 2**64 - 1


def most_instants(n_ranks: int) -> int:
    """How many a rank keeps at most. A rank by itself waits for no other, and needs few."""
    share = _ALL_RANKS_INSTANTS // n_ranks if n_ranks > 1 else _INSTANTS_ALONE
    return min(max(share, FEWEST_INSTANTS), MOST_INSTANTS)


def level_for(elapsed_ns: int, most: int) -> int:
    return (elapsed_ns // most >> SLOT_BITS).bit_length()


def slot_of_cell(cell: int, level: int) -> int:
    for step in range(level, 0, -1):
        cell = 2 * cell + (_hash(cell, step) >> 31)
    return cell


def is_kept(slot: int, level: int) -> bool:
    """Whether an instant is one of this level."""
    for step in range(1, level + 1):
        if _hash(slot >> step, step) >> 31 != slot >> (step - 1) & 1:
            return False
    return True


def wall_ns(slot: int) -> int:
    """Since 1970."""
    return slot << SLOT_BITS | _hash(slot, 0) >> (32 - SLOT_BITS)


def _hash(cell: int, level: int) -> int:
    x = (cell << 6 | level) * 0x9E3779B97F4A7C15 & _WORD
    return ((x ^ x >> 32) * 0xBF58476D1CE4E5B9 & _WORD) >> 32
