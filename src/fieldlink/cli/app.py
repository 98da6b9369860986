"""The cyclopts application. Commands import large packages lazily, so --help is fast."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from cyclopts import App, Parameter

import fieldlink
from fieldlink.cli.config import merge_config_file
from fieldlink.cli.help_formatter import TopicHelpFormatter
from fieldlink.settings import Settings

app = App(
    name="fieldlink",
    help="Crop maps from a season of satellite images and a few surveyed fields.",
    help_formatter=TopicHelpFormatter(),
    help_format="plaintext",
    version=lambda: fieldlink.__version__,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)

MAP_FUNCTION = ContextVar[Callable[..., Any] | None]("map_function", default=None)

OPTIONS = Parameter(name="*", group="Parameters")


def collect_options(
    model: type[Settings], flags: Settings | None, config: Path | None = None
) -> dict[str, Any]:
    options = flags.model_dump(exclude_unset=True) if flags else {}
    return merge_config_file(config, model, options) if config else options
