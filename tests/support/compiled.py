"""A pytest plugin: every being in the test's process shares one cache of compiled SQL.

A real process opens one being. Tests open hundreds, and each would compile the same statements again.
"""

import pytest
from sqlalchemy import create_engine


@pytest.fixture(scope="session", autouse=True)
def _share_compiled_statements():
    engines, cache = [], {}

    def sharing_engine(*arguments, **options):
        engine = create_engine(*arguments, **options, execution_options={"compiled_cache": cache})
        if engines:
            engine.dialect = engines[0].dialect  # which is part of the cache's keys
        else:
            engines.append(engine)
        return engine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("singularity.store.database.create_engine", sharing_engine)
        yield
