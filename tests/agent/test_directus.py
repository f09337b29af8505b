"""Directus is too large to install for each run. This stands in for it, with the modules that we patch."""

import json

import pytest

from tests.agent.running import node, recorded
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale.demo.servers import free_port

CACHE = "Object.assign(new Map(), { async get(key) { return Map.prototype.get.call(this, key) } })"
MODULES = {
    "cache.js": f"const cache = {CACHE}; export const getCache = () => ({{ cache }});",
    "permissions/cache.js": f"const cache = {CACHE}; export const useCache = () => cache;",
    "services/graphql/schema-cache.js": "export const cache = new Map();",
    "server.js": """
        import { createServer } from "node:http";
        import { getCache } from "./cache.js";
        import { useCache } from "./permissions/cache.js";
        import { cache as schemas } from "./services/graphql/schema-cache.js";

        let reads = 0;
        async function read(cache) {
          if (!(await cache.get("key"))) await cache.set("key", ++reads);
          return cache.get("key");
        }
        createServer(async ({ url }, response) => {
          if (url === "/graphql") schemas.get("role");
          response.end(JSON.stringify([await read(getCache().cache), await read(useCache())]));
        }).listen(process.env.PORT, "127.0.0.1");
    """,
}


def start(folder, port, version, modules):
    package = folder / "node_modules/@directus/api"
    for name, source in modules.items():
        (package / "dist" / name).parent.mkdir(parents=True, exist_ok=True)
        (package / "dist" / name).write_text(source)
    manifest = {"name": "@directus/api", "version": version, "type": "module"}
    (package / "package.json").write_text(json.dumps(manifest))
    return node([package / "dist/server.js"], port, cwd=folder)


def tables(log):
    return {query["sql"].removeprefix("select * from directus_") for query in log["queries"]}


def test_a_render_passes_the_caches_by_and_leaves_them_to_other_requests(tmp_path):
    with start(tmp_path, port := free_port(), "39.2.1", MODULES):
        eventually(lambda: not recorded(port, "/")[1]["doubts"])
        cached = fetch(port, "/").text
        (first, log), (second, graphql_log) = recorded(port, "/"), recorded(port, "/graphql")
        values = [*json.loads(cached), *json.loads(first.text), *json.loads(second.text)]
        assert len(set(values)) == 6
        assert fetch(port, "/").text == cached
    assert tables(log) >= {"collections", "fields", "relations"}
    assert tables(graphql_log) - tables(log) == {"permissions"}


@pytest.mark.parametrize(
    ("version", "moved", "why"),
    [
        ("99.0.0", {}, "the agent fits"),
        ("39.2.1", {"services/graphql/schema-cache.js": "export const cache = { get: 1 };"}, "has no place"),
    ],
)
def test_a_directus_whose_caches_cannot_be_passed_by_gives_the_short_life(tmp_path, version, moved, why):
    with start(tmp_path, port := free_port(), version, MODULES | moved):
        eventually(lambda: why in recorded(port, "/")[1]["doubts"]["framework-cache"])
