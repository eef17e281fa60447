"""What the page is drawn from. The planner imports this, so it stays light."""

from tokenmill.config import Settings
from tokenmill.stats import records
from tokenmill.stats.plan import parallel_registers

FERTILITY = "stats/fertility.json"


def reads(settings: Settings) -> list[str]:
    """The paths below a result's folder that `page.write` opens."""
    paths = [f"{records.MAIN}/tokenizer.json", f"{records.MAIN}/tokenizer_config.json"]
    paths += [FERTILITY, records.QUALITY, records.VOCABULARY, records.CORPUS]
    if parallel_registers(settings):
        paths.append(records.LANGUAGES)
    if settings.report.excerpts:
        paths.append(records.EXAMPLES)
    return paths
