"""The API and its guards, on nodes without a worker."""

import socket
from datetime import date, timedelta

import pytest
import requests

from cinesr_service import network
from tests.support.many_jobs import add_old_jobs
from tests.support.peers import NodeProcess

PASSWORD = "pässword: 1"


def serve(folder, **options):
    with NodeProcess(folder, "--workers", "0", ready="/healthz", **options) as node:
        add_old_jobs(node.data_dir, 120)
        yield node


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("open"))


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("guarded"), env={"CINESR_HTTP_PASSWORD": PASSWORD})


def test_it_is_alive_but_not_ready_without_a_worker(node):
    assert node.get("/healthz").ok
    ready = node.get("/readyz")
    assert (ready.status_code, ready.text) == (503, "No worker is running.\n")
    assert "\ncinesr_ready 0.0\n" in node.get("/metrics").text
    assert "No worker is running." in node.get("/").text


def test_a_connection_to_the_console_holds_no_small_write_back():
    with (
        network.listen("127.0.0.1", 0, "--http-port") as server,
        socket.create_connection(server.getsockname()),
        server.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_pages_of_jobs_cover_each_job_once_newest_first(node):
    seen, offset = [], 0
    while offset is not None:
        page = node.get("/api/jobs", params={"offset": offset}).json()
        seen, offset = seen + [job["accession_number"] for job in page["jobs"]], page["next_offset"]
    assert seen == [f"OLD-{n}" for n in range(1, 121)]


def test_filters_combine_and_a_forms_empty_fields_are_no_filters(node):
    assert len(node.jobs(search=" old-8 ", state="", since="", until="")) == 1
    assert node.jobs(search="OLD-8", state="delivered") == []
    day = date.today() - timedelta(days=2)
    assert len(node.jobs(since=day, until=day)) in (23, 24, 25)  # one an hour
    older = node.get("/", params={"state": "delivered"}).text
    assert 'href="/?state=delivered&amp;offset=50"' in older


@pytest.mark.parametrize("prefix", ["", "/api"])
@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/jobs/999", 404, "There is no job 999."),
        ("/jobs/" + "9" * 30, 404, "There is no job"),
        ("/studies/999", 404, "There is no study 999."),
        ("/jobs/x", 400, "job_id is malformed"),
        ("?since=yesterday", 400, "since is malformed"),
        ("?state=lost", 400, "state is one of"),
        ("?limit=1000000", 400, "A page has 1 to"),
    ],
)
def test_a_bad_request_gets_its_cause(node, prefix, path, status, cause):
    response = node.get(prefix + ("/jobs" if prefix and path[0] == "?" else "") + path)
    assert response.status_code == status
    assert cause in (response.json()["detail"] if prefix else response.text)


def test_an_action_that_does_not_apply_is_refused_with_the_reason(node):
    response = requests.post(f"{node.url}/api/jobs/120/cancel")
    assert response.status_code == 409
    assert "is delivered" in response.json()["detail"]


def test_pages_of_studies_cover_each_study_once_newest_first(node):
    seen, offset = [], 0
    while offset is not None:
        page = node.get("/api/studies", params={"offset": offset}).json()
        seen, offset = (
            seen + [one["accession_number"] for one in page["studies"]],
            page["next_offset"],
        )
    assert seen == [f"OLD-{n}" for n in range(1, 121)]
    [found] = node.get("/api/studies?search=n77N").json()["studies"]
    assert node.get(f"/api/studies/{found['id']}").json()["study"] == found
    assert found["stacks"][0]["line"] == "short axis: 11 of 11 slices in pacs"


@pytest.mark.parametrize(("kind", "number"), [("jobs", 10), ("studies", 11)])
def test_the_api_accepts_the_actions_that_it_offers(node, kind, number):
    url = f"{node.url}/api/{kind}/{number}"
    assert "withdraw" in requests.get(url).json()["actions"]
    answer = requests.post(f"{url}/withdraw").json()
    assert answer["events"][-1]["reason"] == "Withdrawn by the console."
    assert "withdraw" not in answer["actions"]
    assert requests.post(f"{url}/reprocess").status_code == 409
    assert requests.post(f"{url}/release?destination=pacs").status_code == 409
    assert requests.post(f"{url}/delete").status_code == 400


def test_only_a_script_that_reads_may_give_no_name(guarded):
    nameless = {"auth": (b"", PASSWORD.encode())}
    assert guarded.get("/api/jobs", **nameless).ok
    assert guarded.get("/", **nameless).status_code == 401
    assert requests.post(f"{guarded.url}/api/studies/1/withdraw", **nameless).status_code == 401


PAGES = ["/", "/status", "/fetch", "/jobs/1", "/studies/1"]


@pytest.mark.parametrize("path", [*PAGES, "/api/jobs", "/api/studies", "/api/jobs/1/slices/1"])
def test_jobs_are_shown_neither_to_a_rebound_name_nor_without_the_password(node, guarded, path):
    assert node.get(path, headers={"Host": "localhost.example.org"}).status_code == 403
    for wrong in {}, {"auth": ("someone", "password")}, {"headers": {"Authorization": "Basic é"}}:
        response = guarded.get(path, **wrong)
        assert response.status_code == 401
        assert response.headers["WWW-Authenticate"].startswith("Basic")
        assert "OLD-" not in response.text


def test_probes_and_metrics_need_no_password(guarded):
    assert guarded.get("/healthz").ok
    assert 'cinesr_jobs{state="failed"} 1' in guarded.get("/metrics").text


@pytest.mark.parametrize("prefix", ["", "/api"])
def test_only_a_post_from_the_console_or_a_script_acts(node, prefix):
    url = f"{node.url}{prefix}/jobs/118/cancel"
    assert requests.get(url).status_code == 405
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert requests.post(url, headers=headers).status_code == 403
    assert node.get("/api/jobs/118").json()["job"]["state"] == "held"


def test_an_action_is_recorded_under_the_name_given_at_login(guarded):
    login = (b"night desk", PASSWORD.encode())
    response = requests.post(
        f"{guarded.url}/api/jobs/118/cancel", auth=login, headers={"Origin": guarded.url}
    )
    assert "by night desk at the console" in response.json()["events"][0]["reason"]
    assert response.headers["Cache-Control"] == "no-store"


def test_a_lost_database_is_named_while_metrics_go_on(start, tmp_path, postgres, postgres_url):
    env = {"CINESR_DATABASE_URL": postgres_url}
    node = start(NodeProcess(tmp_path, "--workers", "0", env=env, ready="/healthz"))
    postgres.stop()
    try:
        for path in "/", "/status", "/api/jobs", "/readyz":
            response = node.get(path)
            assert response.status_code == 503
            assert "Cannot use the database" in response.text
        metrics = node.get("/metrics").text
    finally:
        postgres.start()
    assert "\ncinesr_ready 0.0\n" in metrics
    assert "\ncinesr_disk_free_bytes " in metrics
    assert node.jobs() == []
