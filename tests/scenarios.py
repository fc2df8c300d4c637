"""Running one scenario from its text."""

from xml.etree import ElementTree

from harness import POWERED_CUBESAT, flatbridge

FLIGHT = 'flight flatbridge flight-computer --dir "$DIR"\n'


def run_scenario(folder, text, *arguments, bench=POWERED_CUBESAT, **options):
    """Returns the result and its JUnit cases. `text` begins at line 2 of a.scenario."""
    (folder / "bench.toml").write_text(bench)
    (folder / "a.scenario").write_text("bench bench.toml\n" + text)
    (folder / "junit.xml").unlink(missing_ok=True)
    result = flatbridge("test", "a.scenario", "--junit", "junit.xml", *arguments, cwd=folder, **options)
    return result, ElementTree.parse(folder / "junit.xml").findall("*/testcase") if result.returncode != 2 else []
