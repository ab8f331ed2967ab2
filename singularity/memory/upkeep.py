"""The heartbeat's care of the wiki, for commands that think while no heartbeat runs."""

import logging

from singularity.being import Being
from singularity.memory import days, index, pages
from singularity.system.errors import UserError

log = logging.getLogger(__name__)


def catch_up(being: Being) -> None:
    """Calls no model. Trouble with a file is logged, as a thought can do without it."""
    for chore in (days.write_new_entries, days.archive, pages.sync, index.rebuild):
        try:
            chore(being)
        except (OSError, UserError) as error:
            log.warning("the wiki is not up to date: %s", error)
