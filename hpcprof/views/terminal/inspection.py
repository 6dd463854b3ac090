"""An inspection as plain text."""

import textwrap

from hpcprof.text import format_bytes, format_seconds, printable
from hpcprof.toolbox.pickles.formats import CANNOT_LOAD
from hpcprof.toolbox.pickles.result import Inspection
from hpcprof.toolbox.pickles.tally import MAX_LISTED
from hpcprof.views.aligned import WIDTH, align, column_widths

_BRIEF_BUFFERS = 5
_SIZE_COLUMNS = ("size", "after blosc", "ratio")


def render(result: Inspection, verbose: bool = False) -> str:
    # Imports are never cut short: they are what a reader decides on before --load.
    imports = ["Imports on loading" if result.imports else "It imports nothing."]
    imports += [f"  {printable(name)}" for name in result.imports]
    notes = [textwrap.fill(f"Note: {printable(note)}.", WIDTH) for note in result.notes]
    blocks = [_title(result), _sizes(result), _costs(result), _buffers(result, verbose)]
    return "\n\n".join("\n".join(block) for block in [*blocks, imports, notes] if block)


def _title(result: Inspection) -> list[str]:
    packing = f"{result.compression}-compressed " if result.compression else ""
    facts = [f"{packing}{result.format}"]
    if result.protocol or result.format == "pickle":
        facts.append(f"protocol {result.protocol or '0 or 1'}")
    facts.append(format_bytes(result.file_bytes or 0))
    return [f"{printable(result.path or '')}: {', '.join(facts)}"]


def _sizes(result: Inspection) -> list[str]:
    is_scan = result.pickle_sec is None
    noun = ("array" if is_scan else "out-of-band buffer") + "s" * (result.n_buffers != 1)
    parts = [
        (f"{result.n_buffers:,} {noun}", result.buffer_bytes, result.compressed_buffer_bytes),
        (
            "the rest" if is_scan else "in band",
            result.in_band_bytes,
            result.compressed_in_band_bytes,
        ),
        ("total", result.total_bytes, result.compressed_bytes),
    ]
    if result.float32_bytes is not None and result.float32_compressed_bytes is not None:
        parts.append(("total as float32", result.float32_bytes, result.float32_compressed_bytes))
    rows = [[name, *_size_cells(size, compressed)] for name, size, compressed in parts]
    if result.unknown_bytes:
        found = [f"{result.n_buffers:,} {noun} found", *rows[0][1:]]
        rows[0] = found if result.n_buffers else ["arrays", "not observed", "-", "-"]
        rows.insert(2, ["  of it, not understood", format_bytes(result.unknown_bytes), "-", "-"])
    return _table([["In the file" if is_scan else "As protocol 5", *_SIZE_COLUMNS], *rows], left=1)


def _costs(result: Inspection) -> list[str]:
    if result.load_sec is None:
        advice = "--load measures them, and runs its code."
        if result.format in CANNOT_LOAD:
            advice = "--load does not take this format."
        return [f"Load time and memory: not observed. {advice}"]
    baseline = f"over a baseline of {format_bytes(result.baseline_bytes or 0)}"
    imports = f"after {format_seconds(result.import_sec or 0)} of imports"
    rows = [
        ("load time", format_seconds(result.load_sec), imports),
        ("peak memory", format_bytes(result.peak_bytes or 0), baseline),
        ("held afterwards", format_bytes(result.held_bytes or 0), ""),
    ]
    if result.pickle_sec is not None:
        rows.append(("pickling time", format_seconds(result.pickle_sec), "with protocol 5"))
    return ["Costs", *(f"  {name:<16}{figure:>10}  {rest}".rstrip() for name, figure, rest in rows)]


def _buffers(result: Inspection, verbose: bool) -> list[str]:
    shown = result.largest if verbose else result.largest[:_BRIEF_BUFFERS]
    if not shown:
        return []
    rows = [
        [printable(b.dtype), str(b.shape), *_size_cells(b.size_bytes, b.compressed_bytes)]
        for b in shown
    ]
    lines = _table([["Largest", "shape", *_SIZE_COLUMNS], *rows], left=2)
    if hidden := result.n_buffers - len(shown):
        hint = "" if verbose else f"; -v lists up to {MAX_LISTED}"
        lines.append(f"  and {hidden:,} more{hint}")
    return lines


def _size_cells(size_bytes: int, compressed_bytes: int) -> list[str]:
    ratio = f"{size_bytes / compressed_bytes:,.1f}x" if compressed_bytes else "-"
    return [format_bytes(size_bytes), format_bytes(compressed_bytes), ratio]


def _table(rows: list[list[str]], left: int) -> list[str]:
    rows = [rows[0], *([f"  {first}", *rest] for first, *rest in rows[1:])]
    widths = column_widths(rows)
    return [align(row, widths, left) for row in rows]
