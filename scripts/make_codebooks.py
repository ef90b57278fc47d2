"""Prints src/quant/codebooks.c, from the grids of the `gguf` package.

Run `python scripts/make_codebooks.py > src/quant/codebooks.c`. The layout of an entry is
described in src/quant/codebooks.h.
"""

from collections.abc import Sequence

from gguf import quants

HEAD = """\
/* codebooks.c: written by scripts/make_codebooks.py; do not edit.
 *
 * The grids are constants of the GGUF format. They were read from the `gguf` Python package
 * (MIT License, Copyright (c) 2023 Georgi Gerganov). */
#include "quant/codebooks.h"

/* clang-format off */"""
NIBBLE_SHIFTS = (0, 8, 4, 12)
ENTRIES_PER_LINE = 12
N_LEVELS = 8


def entry(levels: Sequence[int]) -> int:
    return sum(level << NIBBLE_SHIFTS[i % 4] + i // 4 * 2 for i, level in enumerate(levels))


def values_of(name: str, magnitudes: Sequence[int]) -> list[int]:
    """What each level stands for, without its flag and then with it."""
    if name == "IQ1":
        halves = [[8 * value + delta for value in magnitudes] for delta in (1, -1)]
    else:
        halves = [[sign * value for value in magnitudes] for sign in (1, -1)]
    return [value for half in halves for value in half + [0] * (N_LEVELS - len(half))]


def codebook(name: str, source: str) -> str:
    quant = getattr(quants, source)
    quant.init_grid()
    magnitudes = list(quant.grid_map)
    rows = quant.grid.reshape(quant.grid_shape).astype(int).tolist()
    items = [f"0x{entry([magnitudes.index(value) for value in row]):04X}," for row in rows]
    lines = [
        " ".join(items[i : i + ENTRIES_PER_LINE]) for i in range(0, len(items), ENTRIES_PER_LINE)
    ]
    values = ", ".join(map(str, values_of(name, magnitudes)))
    return "\n".join(
        [
            f"static _Alignas(64) const uint16_t {name}_ENTRIES[{name}_ENTRY_COUNT] = {{",
            *(f"    {line}" for line in lines),
            "};",
            f"const codebook CODEBOOK_{name} = {{",
            f"    {name}_ENTRIES, {{{values}}}}};",
        ]
    )


def main() -> None:
    names = ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
    books = [codebook("IQ1", "IQ1_S"), *(codebook(name, name) for name in names)]
    print(HEAD, "\n\n".join(books), "/* clang-format on */", sep="\n")


if __name__ == "__main__":
    main()
