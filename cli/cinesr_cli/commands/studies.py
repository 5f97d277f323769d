"""`cinesr studies`: lists, shows and controls the node's studies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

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
    from cinesr.node.studies.detail import StudyDetail, StudyHold

app = typer.Typer()
studies = typer.Typer(help="List and control the node's studies.", no_args_is_help=True)
app.add_typer(studies, name="studies")

StudyId = Annotated[int, Argument(metavar="STUDY", help="Its number, from `cinesr studies list`.")]
StackId = Annotated[
    int | None, Option(metavar="NUMBER", help="Only this stack, from `cinesr studies show`.")
]


@studies.command("list")
def list_(
    context: typer.Context,
    search: Annotated[
        str, Option(help="Any part of a name, patient ID or accession number, or a UID.")
    ] = "",
    state: Annotated[str, Option(help="Only studies with a job in this state, such as held.")] = "",
    since: Day = None,
    until: Day = None,
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """List studies, newest first."""
    from cinesr.node.studies.listing import list_studies

    days = {"since": since and since.date(), "until": until and until.date()}
    node = open_node_from(context)
    page = list_studies(node, search=search, state=state, offset=offset, limit=limit, **days)
    if as_json:
        return print_json(page)
    rows = [
        (
            *(
                one.id,
                local_time(one.created_at),
                one.verdict,
                one.patient_name,
                one.accession_number,
            ),
            " | ".join(stack.line for stack in one.stacks) or "no cine for this node",
        )
        for one in page.studies
    ]
    headings = "STUDY", "ARRIVED", "VERDICT", "PATIENT", "ACCESSION", "STACKS"
    return print_page(headings, rows, page.next_offset, "studies")


@studies.command()
def show(
    context: typer.Context,
    study_id: StudyId,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """Show what of a study is where, and its stacks, holds and timeline."""
    from cinesr.node.studies.detail import show_study

    detail = show_study(open_node_from(context), study_id)
    if as_json:
        return print_json(detail)
    study = detail.study
    facts = {
        f"Study {study.id}": study.verdict,
        "Patient": f"{study.patient_name} {study.patient_id}",
        "Accession": study.accession_number,
        "Scanned": f"{study.study_date or ''} {study.scanner}",
        "UID": study.study_instance_uid,
        "Possible": ", ".join(detail.actions),
    }
    for other in detail.related:
        shared = "the same images" if other.same_images else "the same UID"
        differences = "".join(f"; {n} {getattr(other.study, n)}" for n in other.differences)
        facts[f"Study {other.study.id}"] = f"has {shared}{differences}"
    return print_tables(
        [(name, text.strip()) for name, text in facts.items() if text.strip()],
        _stack_rows(detail),
        _derived_rows(detail),
        [
            (f"Hold {_numbers(h)}", h.series, "release lifts it" * h.releasable, h.reason)
            for h in detail.holds
        ],
        [("Skipped", f"job {s.job_id}", s.description, s.reason) for s in study.skipped],
        [(local_time(event.at), event.series, event.reason) for event in detail.events],
    )


def _add_delivery_action(name: str, summary: str) -> None:
    @studies.command(name, help=summary)
    def act(
        context: typer.Context,
        study_id: StudyId,
        stack: StackId = None,
        destination: Destination = None,
        as_json: AsJson = False,
        data_dir: DataDir = None,
        database_url: DatabaseUrl = None,
        config: Config = None,
    ) -> None:
        _act(context, name)


_add_delivery_action("resend", "Send the same images again, or send a shadow result.")
_add_delivery_action(
    "retry", "Try failed slices and deliveries again, or take back a cancellation."
)
_add_delivery_action("cancel", "Send no more of what has come. What was sent stays where it is.")


@studies.command()
def release(
    context: typer.Context,
    study_id: StudyId,
    stack: StackId = None,
    hold_ids: HoldIds = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """Lift a study's holds; what differs from what was sent becomes a new series."""
    from cinesr.node.studies.detail import show_study

    holds = [
        hold
        for hold in show_study(open_node_from(context), study_id).holds
        if hold.releasable and stack in (None, hold.stack_id)
        if not hold_ids or set(hold.ids) & set(hold_ids)
    ]
    if not dry_run:
        _act(context, "release", hold_ids or [number for one in holds for number in one.ids])
    if as_json:
        return print_json({"would_lift": holds}) if dry_run else None
    for hold in holds:
        verb = "Would lift" if dry_run else "Lifted"
        print(f"{verb} hold {_numbers(hold, hold_ids)}, on {hold.series}: {hold.reason}")
    return None if holds else print("A release would lift nothing.")


@studies.command()
def reprocess(
    context: typer.Context,
    study_id: StudyId,
    stack: StackId = None,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """Make new, distinguishable series with the current model."""
    _act(context, "reprocess")


@studies.command()
def withdraw(
    context: typer.Context,
    study_id: StudyId,
    as_json: AsJson = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """For a wrong patient: stop the study, also what is to come, and list what to remove where."""
    _act(context, "withdraw")


def _act(context: typer.Context, action: str, hold_ids: list[int] | None = None) -> None:
    from cinesr.node.jobs.states import Action
    from cinesr.node.studies.actions import Scope, act
    from cinesr.node.studies.detail import show_study

    node, given = open_node_from(context), context.params
    scope = Scope(given.get("stack"), given.get("destination"))
    act(node, given["study_id"], Action(action), actor_name(), scope, hold_ids)
    detail = show_study(node, given["study_id"])
    if given["as_json"]:
        return print_json(detail)
    print(f"Study {detail.study.id}: {detail.study.verdict}")
    print_table(_stack_rows(detail))
    if action == "withdraw":
        rows = _derived_rows(detail)
        to_remove = "Remove these series where they were sent (--json lists every image):"
        print(to_remove if rows else "Nothing of this study was sent.")
        print_table(rows)
    return None


def _numbers(hold: "StudyHold", among: list[int] | None = None) -> str:
    return ", ".join(str(number) for number in hold.ids if not among or number in among)


def _stack_rows(detail: "StudyDetail") -> list[Sequence[object]]:
    return [
        (f"Stack {one.id or '-'}", one.series, one.verdict, one.line, one.reason or "")
        for one in detail.study.stacks
    ]


def _derived_rows(detail: "StudyDetail") -> list[Sequence[object]]:
    return [
        (
            f"At {destination.name}",
            f"series {series.series_number or '?'}",
            series.description,
            f"{len(series.stored)} images stored",
            f"{len(series.unconfirmed)} more unconfirmed" if series.unconfirmed else "",
            series.series_instance_uid,
        )
        for destination in detail.destinations
        for series in destination.series
    ]
