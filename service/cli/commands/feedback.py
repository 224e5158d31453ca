import click

from service.cli.arguments import Moment, json_option, pairs, without_empty
from service.cli.output import print_json
from service.cli.remote import Remote, remote_options

_MEANINGS = {
    "duplicate": "It was counted before. Under `sum` or `max`, give each event its own --event-id.",
    "late": "The window had closed. If it happened in time, say when with --time.",
    "stale": "The experiment has been reset, deleted or restored since that decision.",
    "ignored": "Nothing is learned from a forced or fallback decision.",
}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise click.UsageError(f"A reward is a number such as 1 or 0.5, not {text!r}.") from None


# Unknown options are let through so that a negative reward is not taken for one.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", metavar="[DECISION_ID] [REWARD]", nargs=-1)
@click.option("--shown", is_flag=True, default=None, help="Confirm that the arm was seen.")
@click.option(
    "--rewards", metavar="ARM=REWARD", multiple=True, callback=pairs, help="Repeat for every arm."
)
@click.option("--event-id", help="Tells events apart under `sum` and `max`.")
@click.option("--time", type=Moment(), help="When it happened. [default: now]")
@click.option("--experiment", help="With --unit, in place of DECISION_ID.")
@click.option("--unit", help="Credit this unit's latest decision.")
@click.option("--item", metavar="ID", help="With --unit, the item of a catalogue.")
@click.option("--arm", help="With --unit, the slot of a slate.")
@json_option
@remote_options
def command(
    arguments: tuple[str, ...],
    rewards: dict[str, str],
    as_json: bool,
    remote: Remote,
    **fields: object,
) -> None:
    """Report a decision's outcome, and print its status.

    \b
    manyarms feedback DECISION_ID 1
    manyarms feedback --experiment price --unit ann --event-id order-17 2
    manyarms feedback --experiment prices --unit ann --item kettle --event-id order-17 2
    """
    rest = list(arguments)
    if mistyped := [word for word in rest if word.startswith("--")]:
        known = [name for option in command.params for name in option.opts]
        raise click.NoSuchOption(mistyped[0], possibilities=known)
    if fields["unit"] is None and fields["experiment"] is None:
        if not rest:
            raise click.UsageError("Give a DECISION_ID, or --experiment and --unit.")
        fields["decision_id"] = rest.pop(0)
    if len(rest) > 1:
        raise click.UsageError(f"Expected one REWARD, but got {' '.join(rest)}.")
    fields["reward"] = _number(rest[0]) if rest else None
    fields["rewards"] = {arm: _number(reward) for arm, reward in rewards.items()}
    answer = remote.call("POST", "/feedback", without_empty(fields))
    if as_json:
        print_json(answer)
        return
    click.echo(answer["status"])
    if answer["status"] in _MEANINGS:
        click.echo(_MEANINGS[answer["status"]], err=True)
