"""A Rails site with the agent, under Puma."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.agent.running import SECRET, serving

SITE = Path(__file__).parent / "site"
GEM = Path(__file__).parents[2] / "sdk/ruby"
ROWS = """
create table posts (id int primary key, title text not null, published_at timestamp not null);
insert into posts select id, 'title' || id, '2020-01-01' from generate_series(1, 8) id;
insert into posts values (9, 'title9', '2999-01-01');
"""


@contextmanager
def puma(port, *options, site=SITE, **env):
    assert shutil.which("puma"), "these tests need Rails and Puma: see `make help`"
    ours = {"PORT": str(port), "RAILS_ENV": "production", "UNSTALE_AGENT_SECRET": SECRET}
    command = ["puma", "--quiet", "--include", GEM / "lib", "--bind", f"tcp://127.0.0.1:{port}", *options]
    with (
        tempfile.TemporaryDirectory() as folder,  # for whatever Rails writes
        serving([*command, site / "config.ru"], port, os.environ | ours | env, cwd=folder) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()  # which ends its workers too
            process.wait()
