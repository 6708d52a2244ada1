"""`python -m tests.conformance.table` writes the docs' table of capabilities, from the suite."""

import re
from pathlib import Path

from tests.conformance import test_guards, test_moves, test_turns
from tests.conformance.subjects import subjects

PAGE = Path(__file__).parents[2] / "docs" / "providers.md"
CAPABILITIES = {
    name.removeprefix(prefix): test.__doc__
    for module, prefix in ((test_turns, "check_"), (test_guards, "check_"), (test_moves, "test_"))
    for name, test in vars(module).items()
    if name.startswith(prefix)
}


def renewed(page):
    agents, remarks = subjects().values(), []
    rows = [["capability", "the suite checks", *(each.title for each in agents)]]
    rows.append(["---"] * len(rows[0]))
    for name, meaning in CAPABILITIES.items():
        rows.append([name.replace("_", " ").replace("mcp", "MCP"), meaning])
        for agent in agents:
            cell = "no" if name in agent.lacks else "yes"
            if remark := agent.lacks.get(name) or agent.notes.get(name):
                remarks.append(f"{len(remarks) + 1}. {remark}\n")
                cell += f" ({len(remarks)})"
            rows[-1].append(cell)
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\n" + "".join(remarks)
    marked = r"(<!-- table: capabilities -->\n).*?(<!-- end -->)"
    page, count = re.subn(marked, lambda found: found[1] + table + found[2], page, flags=re.DOTALL)
    assert count == 1
    return page


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text()))
