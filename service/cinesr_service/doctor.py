"""What is wrong with an installation, and what to do about it. It changes nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from cinesr.errors import CinesrError
from cinesr.node import check_no_stranded_images, open_node
from cinesr.node.errors import NewerSchemaError, NoSchemaError, SchemaError, UnavailableError
from cinesr.node.jobs.queries import list_jobs
from cinesr.node.jobs.states import JobState
from cinesr.node.monitoring import health
from cinesr.node.ownership import check_database_not_in_use, is_serving
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination
from cinesr.node.spool import Spool
from cinesr.node.tasks.broker import check_broker
from cinesr.node.weights import check_weights
from cinesr_service import network
from cinesr_service.scu import links

_Check = Callable[[Settings], str | None]
"""Returns what it found in order, or None if it does not apply. Raises anything else it finds."""


@dataclass(frozen=True)
class Finding:
    """One line of the report."""

    topic: str
    verdict: Literal["ok", "note", "warn", "FAIL"]
    fact: str
    advice: str = ""


class _NoteError(CinesrError):
    """Worth knowing, but no fault of the installation."""


class _WarningError(CinesrError):
    """The node will run, but someone should look."""


def run_checks(settings: Settings) -> Iterator[Finding]:
    checks: list[tuple[str, _Check, str]] = [
        ("settings", _exposure, ""),
        ("ports", _ports, ""),
        ("disk", _disk, "Free some space, mend the folder's rights, or change data_dir."),
        ("database", _database, "Check its server, database_url and database_password."),
        ("broker", _broker, "Check that Redis runs, and broker_url and broker_password."),
        ("weights", _weights, "Correct model, scanner_models or sender_models, or remove it."),
        ("device", _device, "Check the driver with nvidia-smi, or set device to cpu."),
        ("workers", _workers, "Start `cinesr worker`, or read in the log why the last one ended."),
        ("jobs", _jobs, ""),
    ]
    for destination in settings.all_destinations:
        advice = (
            f"Check that it runs at that address, that no firewall is in the way, and that it lets "
            f"{settings.ae_title if destination.address else 'this user'} send. "
            "Its series are kept and go by themselves once it answers."
        )
        checks.append((destination.name, partial(_echo, destination), advice))
    for topic, check, advice in checks:
        try:
            if (fact := check(settings)) is not None:
                yield Finding(topic, "ok", fact)
        except _WarningError as warning:
            yield Finding(topic, "warn", str(warning))
        except _NoteError as note:
            yield Finding(topic, "note", str(note))
        except CinesrError as error:
            yield Finding(topic, "FAIL", str(error), advice)
    if settings.shadow:
        yield Finding("shadow", "note", "Results are made and not sent; remove shadow to go live.")
    elif not settings.all_destinations:
        advice = "Set pacs, or give doctor the --config or --pacs that `cinesr serve` gets."
        yield Finding("pacs", "FAIL", "No destination is set, so results would be held.", advice)


def _exposure(settings: Settings) -> str:
    settings.check_exposure()
    network.server_tls(settings)
    return f"{settings.ae_title} at {settings.host}:{settings.port}{' with TLS' * settings.tls}."


def _ports(settings: Settings) -> str:
    if is_serving(settings):
        return "`cinesr serve` is running."
    with network.listen(settings.host, settings.port, "--port"):  # the two must not be one
        network.listen(settings.console_host, settings.http_port, "--http-port").close()
    raise _NoteError(
        f"`cinesr serve` is not running; {settings.port} and {settings.http_port} are free."
    )


def _disk(settings: Settings) -> str:
    data_dir = settings.data_dir
    nearest = next(path for path in (data_dir, *data_dir.parents) if os.access(path, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UnavailableError(f"This user cannot write in {nearest}.")
    spool = Spool(nearest, settings.min_free_mb)
    spool.check_free_space()
    return f"{spool.disk()[0] / 1e9:.1f} GB free for {data_dir}."


def _database(settings: Settings) -> str:
    try:
        with closing(open_node(settings)) as node:
            check_database_not_in_use(settings, node.database)
            check_no_stranded_images(settings, node.spool.folder)
            return f"{node.database.location} is up to date."
    except NewerSchemaError:
        raise
    except NoSchemaError:
        check_no_stranded_images(settings, None)
        raise _NoteError("`cinesr serve` will make the tables when it starts.") from None
    except SchemaError:
        raise _NoteError("`cinesr serve` will upgrade the tables when it starts.") from None


def _broker(settings: Settings) -> str:
    if not settings.broker_url:
        return "Embedded in the data folder."
    check_broker(settings)
    return "Redis answers."


def _weights(settings: Settings) -> str:
    facts, is_doubtful = [], False
    for weights in check_weights(settings):
        fact, comparison = f"{weights.name}, SHA-256 {weights.sha256[:12]}", weights.card.comparison
        if comparison:
            fact += f", did {comparison}"
        elif not weights.is_shipped:
            fact += (
                f", trained for {weights.card.training_steps:,} steps, records no comparison with "
                "the shipped weights, and may be worse; score both with `cinesr evaluate --model "
                "default --model FILE DATA`"
            )
        facts.append(f"{fact}.")
        is_doubtful |= comparison.is_worse if comparison else not weights.is_shipped
    if is_doubtful:
        raise _WarningError(" ".join(facts))
    return " ".join(facts)


def _device(settings: Settings) -> str:
    from cinesr.self_test import run_self_test  # loads torch

    self_test = run_self_test(settings.device)
    if self_test.unused_gpu:
        raise _NoteError(f"{self_test} {self_test.unused_gpu}")
    return str(self_test)


def _workers(settings: Settings) -> str | None:
    if not is_serving(settings):
        return None
    with suppress(SchemaError, UnavailableError), closing(open_node(settings)) as node:
        if devices := [worker.device for worker in health.live_workers(node)]:
            return f"{len(devices)} running, on {', '.join(devices)}."
        raise CinesrError("No worker is running, so nothing is sharpened.")
    return None  # the database's own line says why


def _jobs(settings: Settings) -> str | None:
    with suppress(SchemaError, UnavailableError), closing(open_node(settings)) as node:
        counts, waiting = health.backlog(node).jobs, []
        for state in (JobState.FAILED, JobState.HELD, JobState.SENDING):
            for job in list_jobs(node, state=state, limit=1).jobs:
                waiting.append(f"{counts[state]} {state}, such as job {job.id}: {job.reason}")
        if waiting:
            raise _NoteError(" ".join(waiting))
        return "None is held, failed or waiting to be sent."
    return None


def _echo(destination: Destination, settings: Settings) -> str:
    links.echo(settings, destination)
    return f"{destination.location} answers."
