"""The report's advice: the findings, and the next submission."""

from hpcprof.analysis.findings import Finding
from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import format_seconds
from hpcprof.views.terminal import Block, Paragraph, Section, note

MOST_FINDINGS = 5


def findings(run: RunAnalysis, uncut: bool) -> Section:
    shown = run.findings if uncut else run.findings[:MOST_FINDINGS]
    blocks: list[Block] = []
    for number, finding in enumerate(shown, 1):
        heading = f"{finding.kind}{at_stake(finding)}"
        blocks.append(Paragraph(heading, label=f"{number}.", style="bold yellow"))
        blocks.append(Paragraph(f"{_capital(finding.message)}. {finding.advice}", label="  "))
    if rest := run.findings[len(shown) :]:
        blocks.append(note(f"and, less costly: {', '.join(finding.kind for finding in rest)}"))
    if run.verdict:
        blocks.append(Paragraph(run.verdict))
    return Section("Findings", blocks, "the most costly first" if len(shown) > 1 else "")


def at_stake(finding: Finding) -> str:
    """As in ": 12m30s at stake, 53 core-hours"; empty where no time is."""
    if not finding.cost_sec:
        return ""
    hours = finding.core_hours
    cores = f", {hours:,.{0 if hours >= 10 else 1}f} core-hours" if hours >= 0.1 else ""
    return f": {format_seconds(finding.cost_sec)} at stake{cores}"


def submission(run: RunAnalysis, _uncut: bool) -> Section | None:
    if (advised := run.submission) is None:
        return None
    blocks: list[Block] = [Paragraph(line, style="bold", verbatim=True) for line in advised.lines]
    blocks += [note(f"{request.option}: {request.reason}") for request in advised.requests]
    beside = "lower bounds only: the run did not complete" if advised.is_lower_bound else ""
    return Section("Next submission", blocks, beside)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
