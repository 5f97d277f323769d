"""`cinesr jobs`: lists, shows and controls the node's jobs."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from cinesr_cli.jobs_and_studies import (
    AsJson,
    Day,
    Destination,
    DryRun,
    HoldIds,
    Limit,
    Offset,
    actor_name,
    local_time,
    open_node_from,
    print_json,
    print_page,
    print_table,
    print_tables,
)
from cinesr_cli.node_options import Config, DatabaseUrl, DataDir

if TYPE_CHECKING:
    from cinesr.node import Node
    from cinesr.node.jobs.queries import HoldView, JobDetail, SentSeries

app = typer.Typer()
jobs = typer.Typer(help="List and control the node's jobs.", no_args_is_help=True)
app.add_typer(jobs, name="jobs")

JobId = Annotated[int, Argument(metavar="JOB", help="Its number, from `cinesr jobs list`.")]
JobIds = Annotated[list[int], Argument(metavar="JOB...", help="Numbers from `cinesr jobs list`.")]


@jobs.command("list")
def list_(
    context: typer.Context,
    search: Annotated[
        str, Option(help="An accession number, patient ID, study UID or series UID.")
    ] = "",
    state: Annotated[str, Option(help="Only jobs in this state, such as held.")] = "",
    model: Annotated[
        str, Option(help="Only jobs made with these weights: a name, a file, or a SHA-256's start.")
    ] = "",
    since: Day = None,
    until: Day = None,
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """List jobs, newest first."""
    from cinesr.node.jobs.queries import list_jobs

    page = list_jobs(
        open_node_from(context),
        search=search,
        state=state,
        model=model,
        since=since and since.date(),
        until=until and until.date(),
        offset=offset,
        limit=limit,
    )
    if as_json:
        return print_json(page)
    rows = [
        (
            j.id,
            local_time(j.created_at),
            j.state,
            j.accession_number,
            j.description,
            j.images,
            j.reason,
        )
        for j in page.jobs
    ]
    headings = "JOB", "ARRIVED", "STATE", "ACCESSION", "SERIES", "IMAGES", "REASON"
    return print_page(headings, rows, page.next_offset, "jobs")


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

    detail = show_job(open_node_from(context), job_id)
    if as_json:
        return print_json(detail)
    job = detail.job
    facts = {
        f"Job {job.id}": f"{job.state}: {job.reason}",
        "Study": str(job.study_id),
        "Patient": f"{job.patient_name} {job.patient_id}",
        "Accession": job.accession_number,
        "Series": f"{job.description} {job.series_instance_uid}",
        "Received": f"{job.images} images from {job.calling_ae}",
        "Model": _made_with(detail),
        "Stack": "" if detail.stack_problem in job.reason else detail.stack_problem,
        "Possible": ", ".join(detail.actions),
    }
    return print_tables(
        [(name, text.strip()) for name, text in facts.items() if text.strip()],
        _hold_rows(detail.holds),
        [(f"Slice {s.number}", f"{s.frames} frames", s.state, s.reason) for s in detail.slices],
        [(f"To {row.destination}", row.state, row.reason) for row in detail.deliveries],
        _sent_rows(detail.sent),
        [(local_time(event.at), event.state, event.reason) for event in detail.events],
    )


def _add_action(name: str, summary: str) -> None:
    @jobs.command(name, help=summary)
    def act(
        context: typer.Context,
        job_ids: JobIds,
        as_json: AsJson = False,
        data_dir: DataDir = None,
        database_url: DatabaseUrl = None,
        config: Config = None,
    ) -> None:
        _for_each(context, lambda node, job_id: _act(node, job_id, name))


def _add_delivery_action(name: str, summary: str) -> None:
    @jobs.command(name, help=summary)
    def act(
        context: typer.Context,
        job_ids: JobIds,
        destination: Destination = None,
        as_json: AsJson = False,
        data_dir: DataDir = None,
        database_url: DatabaseUrl = None,
        config: Config = None,
    ) -> None:
        _for_each(context, lambda node, job_id: _act(node, job_id, name, destination=destination))


_add_delivery_action(
    "retry", "Try failed slices and deliveries again, or take back a cancellation."
)
_add_delivery_action("resend", "Send the same images again, under the same UIDs.")
_add_delivery_action("cancel", "Give up on jobs, so that retention can remove them.")
_add_action("reprocess", "Make new, distinguishable series with the current model.")
_add_action("withdraw", "Stop sending each job's whole study, and list what was delivered where.")


@jobs.command()
def release(
    context: typer.Context,
    job_ids: JobIds,
    hold_ids: HoldIds = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """Lift jobs' holds; what differs from what was sent becomes a new series."""
    from cinesr.node.jobs import actions, queries

    if hold_ids and len(job_ids) > 1:
        raise typer.BadParameter("--hold goes with one job; see `cinesr studies release`.")
    # Those that stand now: releasing one job may lift a later one's hold, or give it another.
    node = open_node_from(context)
    shown = {job_id: queries.show_job(node, job_id).holds for job_id in job_ids}
    done: set[int] = set()

    def lift(node: "Node", job_id: int) -> dict[str, Any]:
        ids = {one.id for one in shown[job_id] if one.releasable}
        if dry_run:
            return {"would_lift": [h for h in shown[job_id] if h.id in ids & set(hold_ids or ids)]}
        standing = {one.id for one in queries.show_job(node, job_id).holds if one.releasable}
        if done and ids and not ids & standing:
            return {"lifted": []}
        done.add(job_id)
        return {
            "lifted": actions.release(
                node, job_id, actor_name(), hold_ids or (ids & standing) or None
            )
        }

    _for_each(context, lift, node)


def _act(node: "Node", job_id: int, action: str, **options: Any) -> dict[str, Any]:
    from cinesr.node.jobs import actions

    sent = getattr(actions, action)(node, job_id, actor_name(), **options)
    return {} if sent is None else {"sent": sent}


def _for_each(
    context: typer.Context,
    act: Callable[["Node", int], dict[str, Any]],
    node: "Node | None" = None,
) -> None:
    """Acts on each job named. One that refuses does not stop the rest, and sets exit status 1."""
    from cinesr.node.errors import JobError
    from cinesr.node.jobs.queries import show_job

    node, job_ids = node or open_node_from(context), list(dict.fromkeys(context.params["job_ids"]))
    several, results, refused = len(context.params["job_ids"]) > 1, {}, []
    for job_id in job_ids:
        try:
            results[job_id] = act(node, job_id)
        except JobError as error:
            if not several:
                raise
            refused.append({"job_id": job_id, "detail": str(error)})
            print(error, file=sys.stderr)
    outcomes = [{"job": show_job(node, job_id).job} | more for job_id, more in results.items()]
    if context.params["as_json"]:
        print_json({"results": outcomes, "refused": refused} if several else outcomes[0])
    else:
        for outcome in outcomes:
            _print_outcome(outcome)
    if refused:
        raise typer.Exit(1)


def _print_outcome(outcome: dict[str, Any]) -> None:
    job = outcome["job"]
    print(f"Job {job.id} is {job.state}: {job.reason}")
    if outcome.get("sent"):
        print("Remove these series where they were sent (--json lists every image):")
        print_table(_sent_rows(outcome["sent"]))
    elif "sent" in outcome:
        print("Nothing of this study was sent.")
    for key, verb in ("would_lift", "Would lift"), ("lifted", "Lifted"):
        for hold in outcome.get(key, ()):
            print(f"{verb} hold {hold.id}: {hold.reason}")
    if outcome.get("would_lift") == []:
        print("A release would lift nothing.")


def _made_with(detail: "JobDetail") -> str:
    if not (pins := detail.pins):
        return ""
    denoise = "" if pins.denoise is None else f", denoise {pins.denoise:g}"
    return f"{detail.model} ({pins.weights_sha256[:12]}), x{pins.scale:g}{denoise}"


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
