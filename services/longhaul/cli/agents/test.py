"""`longhaul test`: runs an agent's cases, and reports on them."""

import contextlib
import sys
from pathlib import Path
from xml.etree import ElementTree as xml

from longhaul import agent_files
from longhaul.agent_files.cases import Case, Suite
from longhaul.agent_files.folder import TESTS
from longhaul.cli import exits
from longhaul.cli.agents import test_case
from longhaul.cli.agents.test_case import Result
from longhaul.cli.terminal import print_json, visible, visible_line
from longhaul.cli.turns.session_start import with_workers
from longhaul.documents import BadFile, find
from longhaul.documents.spelling import near
from longhaul.settings import Settings

_REPORTED_CHARS = 100_000


async def main(
    settings: Settings,
    path: Path,
    only: list[str],
    junit: Path | None,
    scripted: bool,
    as_json: bool,
    trust: bool = False,
) -> int:
    folder = agent_files.load(path)
    if not (file := find(path, TESTS)):
        raise BadFile(f"There is no {TESTS} in {path}.")
    cases = _chosen(agent_files.read(file, Suite).cases, only)
    results: list[Result] = []
    async with contextlib.AsyncExitStack() as stack:
        if junit:
            _report(junit, folder.name, cases, results)  # A bad path is better found now.
            stack.callback(_report, junit, folder.name, cases, results)
        client = await stack.enter_async_context(with_workers(settings, scripted, trust))
        if not await client.workers():
            print("No worker is running; the cases will wait for one.", file=sys.stderr)
        for case in cases:
            results.append(await test_case.run(client, folder, case))
            with contextlib.suppress(BrokenPipeError):  # The status must still tell of a failure.
                _show(results[-1], as_json)
    failed = sum(bool(each.failures) for each in results)
    print(f"{len(results) - failed} passed, {failed} failed", file=sys.stderr)
    return exits.FAILED if failed else 0


def _chosen(cases: list[Case], only: list[str]) -> list[Case]:
    names = [each.name for each in cases]
    for name in only:
        if name not in names:
            advice = f" Did you mean {found!r}?" if (found := near(name, names)) else ""
            raise exits.Failure(f"There is no case named {name!r}.{advice}", exits.USAGE)
    return [each for each in cases if not only or each.name in only]


def _show(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "name": result.name,
                "passed": not result.failures,
                "failures": result.failures,
                "sessionId": result.session_id,
                "seconds": round(result.seconds, 3),
                "usage": result.usage and result.usage.model_dump(exclude_none=True),
            }
        )
        return
    word = "FAIL" if result.failures else "pass"
    lines = [f"{word} {result.name} ({result.seconds:.1f} s)", *result.failures]
    if result.failures and result.session_id:
        lines.append(f"See: longhaul transcript {result.session_id}")
    print("\n     ".join(map(visible_line, lines)), flush=True)


def _report(path: Path, agent: str, cases: list[Case], results: list[Result]) -> None:
    """JUnit XML. `visible` escapes every character that XML cannot hold."""
    suite = xml.SubElement(
        root := xml.Element("testsuites"),
        "testsuite",
        name=visible(agent),
        tests=str(len(cases)),
        failures=str(sum(bool(each.failures) for each in results)),
        errors=str(len(cases) - len(results)),
        time=f"{sum(each.seconds for each in results):.3f}",
    )
    for at, case in enumerate(cases):
        entry = xml.SubElement(suite, "testcase", classname=visible(agent), name=visible(case.name))
        if at >= len(results):
            xml.SubElement(entry, "error", message="The run ended before this case did.")
            continue
        result = results[at]
        entry.set("time", f"{result.seconds:.3f}")
        if result.failures:
            failure = xml.SubElement(entry, "failure", message=visible(result.failures[0]))
            failure.text = visible("\n".join(result.failures))
        said = f"Session {result.session_id}\n{result.text[:_REPORTED_CHARS]}"
        xml.SubElement(entry, "system-out").text = visible(said) if result.session_id else None
    xml.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    xml.ElementTree(root).write(path, "utf-8", xml_declaration=True)
