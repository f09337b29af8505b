from tests.blog import SCHEMA
from tests.waiting import eventually
from unstale.daemon import metrics
from unstale.daemon.metrics import MAX_NAMES, Metrics
from unstale.store.traffic import Series


def names(worker):
    samples = (sample for family in worker.registry.collect() for sample in family.samples)
    return {s.labels["name"]: s.value for s in samples if s.name == "unstale_requests_by_name_total"}


def cookies(counts):
    return {Series("", "bypass", "cookie", name): count for name, count in counts.items()}


def test_the_worker_exports_the_requests_of_a_reader_that_no_one_scrapes(deploy):
    site = deploy(SCHEMA, 'routes."/counted".reads = []')
    for _ in range(5):
        site.get("/counted")
    site.get("/counted", headers={"x-api-key": "hunter2"})
    eventually(lambda: names(site.worker.metrics).get("x-api-key"))
    assert site.metric("requests_total", route="/counted", result="hit", reason="") == 3
    assert site.metric("requests_total", route="/counted", result="bypass", reason="header") == 1


def test_made_up_names_make_few_series_and_give_way_to_a_common_one(monkeypatch):
    worker = Metrics()
    worker.count_requests(cookies({f"junk{number}": 1 for number in range(10 * MAX_NAMES)}))
    worker.count_requests(cookies({"rare": 1, "widget": 2}))
    assert (len(names(worker)), names(worker)["widget"], "rare" in names(worker)) == (MAX_NAMES, 2, False)
    monkeypatch.setattr(metrics, "NAME_SECONDS", -1)
    worker.count_requests(cookies({"rare": 1}))
    assert names(worker) == {"rare": 1}
