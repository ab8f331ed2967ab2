"""Homes that the product laid out itself, by `init` or `restore`."""

from functools import cached_property

from singularity.home import Home
from tests.support.tree import LiveBeing


class Existing(LiveBeing):
    """A `LiveBeing` that writes nothing into its folder."""

    def __init__(self, folder):
        self.home = Home.at(folder)

    @cached_property
    def pubkey(self):
        return self.being.pubkey
