"""What the page is drawn from. The planner imports this, so it stays light."""

from tokenmill.config import Settings
from tokenmill.layout import tokenizer_files
from tokenmill.stats import records
from tokenmill.stats.plan import parallel_registers


def reads(settings: Settings) -> list[str]:
    """The paths below a result's folder that `page.write` opens."""
    paths = list(tokenizer_files())
    paths += [records.FERTILITY, records.QUALITY, records.VOCABULARY, records.CORPUS]
    if parallel_registers(settings):
        paths.append(records.LANGUAGES)
    if settings.report.excerpts:
        paths.append(records.EXAMPLES)
    return paths
