"""`memory-limit`: a node that ran out of memory, or nearly did."""

from hpcprof.analysis.findings.finding import Finding, numbers
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.submission import memory_option
from hpcprof.analysis.tables.memory import against_limit
from hpcprof.text import format_bytes


def memory_limit(run: RunState) -> Finding | None:
    """The whole run is at stake."""
    counted = against_limit(run.records)
    memory = run.memory.assign(counted=counted, share=counted / run.memory["limit_bytes"])
    memory["own"] = memory["private_peak_bytes"].fillna(memory["peak_bytes"])
    was_killed = run.end_reason == "memory-limit"
    full = memory[memory["share"] >= run.thresholds["memory_limit_share"]]
    if was_killed and full.empty:
        full = memory[memory["host"].isin(memory["host"][memory["rank"].isin(run.ending.ranks)])]
    if full.empty:
        return None
    worst = full.sort_values(["share", "own"], na_position="first").iloc[-1]
    n_hosts = full["host"].nunique()
    message = "the job was killed for lack of memory" if was_killed else "memory nearly ran out"
    if worst["share"] > 0:
        message += (
            f": {worst['host']} {'was last seen' if was_killed else 'peaked'} at "
            f"{format_bytes(worst['counted'])} of its {format_bytes(worst['limit_bytes'])}"
        )
        if (full["host"] == worst["host"]).sum() > 1:
            largest = name_ranks((int(worst["rank"]),))
            message += f", {format_bytes(worst['own'])} of it in {largest}"
        if worst["counted"] > worst["node_peak_bytes"]:
            message += (
                "; Slurm adds up the processes' RSS here, and with each page counted once it is "
                f"{format_bytes(worst['node_peak_bytes'])}"
            )
    if n_hosts > 1:
        message += f"; {n_hosts} nodes are concerned"
    is_host = worst["limit_source"] == "host"
    more = "Use larger nodes" if is_host else f"Ask for more ({memory_option(run)})"
    advice = f"{more}, run fewer ranks on each node, or hold less at a time."
    host = str(worst["host"]) if n_hosts == 1 else None
    return Finding("memory-limit", numbers(full), message, advice, run.elapsed_sec or 0.0, host)
