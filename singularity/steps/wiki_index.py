"""Take in the pages that were edited by hand, and rebuild `index.md`."""

import logging

from singularity.being import Being
from singularity.memory import index, pages
from singularity.steps.rest import UNTIL_RECONFIGURED, Rest

log = logging.getLogger(__name__)


def run(being: Being) -> Rest:
    if changed := pages.sync(being):
        log.info("pages added, changed or removed: %d", changed)
    index.rebuild(being)
    return Rest(UNTIL_RECONFIGURED.secs, watching=[being.home.wiki_dir])
