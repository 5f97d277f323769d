import getpass
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from cinesr_cli.node_options import Config, DatabaseUrl, DataDir

if TYPE_CHECKING:
    from cinesr.node import Node
    from cinesr.node.jobs.queries import HoldView, SentSeries

app = typer.Typer()
jobs = typer.Typer(help="List and control the node's jobs.", no_args_is_help=True)
app.add_typer(jobs, name="jobs")

JobId = Annotated[int, Argument(metavar="JOB", help="Its number, from `cinesr jobs list`.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Day = Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="A day of arrival, included.")]
Destination = Annotated[str | None, Option(metavar="NAME", help="Only this destination.")]


@jobs.command("list")
def list_(
    context: typer.Context,
    search: Annotated[
        str, Option(help="An accession number, patient ID, study UID or series UID.")
    ] = "",
    state: Annotated[str, Option(help="Only jobs in this state, such as held.")] = "",
    since: Day = None,
    until: Day = None,
    limit: Annotated[int, Option(help="Jobs to show.")] = 50,
    offset: Annotated[int, Option(help="Jobs to pass over.")] = 0,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """List jobs, newest first."""
    from cinesr.node.jobs.queries import list_jobs

    page = list_jobs(
        _open(context),
        search=search,
        state=state,
        since=since and since.date(),
        until=until and until.date(),
        offset=offset,
        limit=limit,
    )
    if as_json:
        return _print_json(page)
    rows = [
        (j.id, _local(j.created_at), j.state, j.accession_number, j.description, j.images, j.reason)
        for j in page.jobs
    ]
    if not rows:
        return print("No jobs.")
    _print_table([("JOB", "ARRIVED", "STATE", "ACCESSION", "SERIES", "IMAGES", "REASON"), *rows])
    if page.next_offset:
        print(f"More with --offset {page.next_offset}.")
    return None


@jobs.command()
def show(
    context: typer.Context,
    job_id: JobId,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """Show a job's slices, deliveries and timeline."""
    from cinesr.node.jobs.queries import show_job

    detail = show_job(_open(context), job_id)
    if as_json:
        return _print_json(detail)
    job, pins = detail.job, detail.pins
    facts = {
        f"Job {job.id}": f"{job.state}: {job.reason}",
        "Patient": f"{job.patient_name} {job.patient_id}",
        "Accession": job.accession_number,
        "Series": f"{job.description} {job.series_instance_uid}",
        "Received": f"{job.images} images from {job.calling_ae}",
        "Model": f"{detail.model} ({pins.weights_sha256[:12]}), x{pins.scale:g}" if pins else "",
        "Stack": "" if detail.stack_problem in job.reason else detail.stack_problem,
        "Possible": ", ".join(detail.actions),
    }
    for table in (
        [(name, text.strip()) for name, text in facts.items() if text.strip()],
        _hold_rows(detail.holds),
        [(f"Slice {s.number}", f"{s.frames} frames", s.state, s.reason) for s in detail.slices],
        [(f"To {row.destination}", row.state, row.reason) for row in detail.deliveries],
        _sent_rows(detail.sent),
        [(_local(event.at), event.state, event.reason) for event in detail.events],
    ):
        if table:
            _print_table(table)
            print()
    return None


def _add_action(name: str, summary: str) -> None:
    @jobs.command(name, help=summary)
    def act(
        context: typer.Context,
        job_id: JobId,
        as_json: AsJson = False,
        data_dir: DataDir = None,
        database_url: DatabaseUrl = None,
        config: Config = None,
    ) -> None:
        _act(context, name)


def _add_delivery_action(name: str, summary: str) -> None:
    @jobs.command(name, help=summary)
    def act(
        context: typer.Context,
        job_id: JobId,
        destination: Destination = None,
        as_json: AsJson = False,
        data_dir: DataDir = None,
        database_url: DatabaseUrl = None,
        config: Config = None,
    ) -> None:
        _act(context, name, destination=destination)


_add_action("retry", "Try failed slices and deliveries again, or take back a job's cancellation.")
_add_delivery_action("resend", "Send the same images again, under the same UIDs.")
_add_delivery_action("cancel", "Give up on a job, so that retention can remove it.")
_add_action("reprocess", "Make a new, distinguishable series with the current model.")
_add_action("withdraw", "Stop sending the job's whole study, and list what was delivered where.")


@jobs.command()
def release(
    context: typer.Context,
    job_id: JobId,
    hold: Annotated[
        list[int] | None, Option(metavar="NUMBER", help="Lift only this hold; may be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what it would lift.")] = False,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """Lift a job's holds; what differs from what was sent becomes a new series."""
    from cinesr.node.jobs import actions, queries

    node = _open(context)
    if dry_run:
        shown = queries.show_job(node, job_id).holds
        lifted = [one for one in shown if one.releasable and (not hold or one.id in hold)]
    else:
        lifted = actions.release(node, job_id, _who(), hold or None)
    job = queries.show_job(node, job_id).job
    if as_json:
        return _print_json({"job": job, "would_lift" if dry_run else "lifted": lifted})
    print(f"Job {job.id} is {job.state}: {job.reason}")
    for one in lifted:
        print(f"{'Would lift' if dry_run else 'Lifted'} hold {one.id}: {one.reason}")
    if not lifted:
        print("A release would lift nothing.")
    return None


def _act(context: typer.Context, action: str, **options: Any) -> None:
    from cinesr.node.jobs import actions, queries

    node, job_id = _open(context), context.params["job_id"]
    sent = getattr(actions, action)(node, job_id, _who(), **options)
    job = queries.show_job(node, job_id).job
    if context.params["as_json"]:
        return _print_json({"job": job} | ({} if sent is None else {"sent": sent}))
    print(f"Job {job.id} is {job.state}: {job.reason}")
    if sent:
        print("Remove these series where they were sent (--json lists every image):")
        _print_table(_sent_rows(sent))
    elif sent is not None:
        print("Nothing of this study was sent.")
    return None


def _open(context: typer.Context) -> "Node":
    from cinesr.node import open_node
    from cinesr.node.settings import load_settings

    flags = {name: context.params[name] for name in ("config", "data_dir", "database_url")}
    return open_node(load_settings(**flags))


def _who() -> str:
    try:
        return f"{getpass.getuser()} on the command line"
    except (KeyError, OSError):  # a container's user may have no name
        return "the command line"


def _local(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def _hold_rows(holds: Iterable["HoldView"]) -> list[Sequence[object]]:
    return [
        (f"Hold {one.id}", f"on the {one.on}", "release lifts it" * one.releasable, one.reason)
        for one in holds
    ]


def _sent_rows(sent: Iterable["SentSeries"]) -> list[Sequence[object]]:
    return [
        (
            f"At {series.destination}",
            f"series {series.series_instance_uid} of job {series.job_id}",
            f"{len(series.stored)} images stored",
            f"{len(series.unconfirmed)} more unconfirmed" if series.unconfirmed else "",
        )
        for series in sent
    ]


def _print_json(value: object) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=2).decode())


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    """One line a row, however long, so that grep finds a whole job."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(f"{cell!s:{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
        )
