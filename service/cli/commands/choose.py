import json
import math
from contextlib import suppress
from functools import partial

import click

from service.cli import exits
from service.cli.arguments import json_option, pairs, without_empty
from service.cli.output import print_json, print_table, printable
from service.cli.remote import Remote, experiment_path, remote_options

_ITEM_TERMS = ("price", "unit_cost", "min_price", "max_price")


def _feature_value(
    remote: Remote, experiment: str, declared_in: str, name: str, text: str
) -> object:
    """`declared_in` is the definition's field that declares the feature."""
    try:
        number = int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return text or None
    if str(number) == text and abs(number) < math.inf:
        return number  # if the feature is a category, the service turns it back into this text
    # Only the definition tells whether 007 or 1.50 is a number, and not every key may read it.
    with suppress(exits.UnauthorizedError):
        definition = remote.call("GET", experiment_path(experiment))
        if definition.get(declared_in, {}).get(name) == "number":
            return number
    return text


@click.command()
@click.argument("experiment")
@click.option("--unit", help="The user or session.")
@click.option(
    "--context",
    metavar="NAME=VALUE",
    multiple=True,
    callback=pairs,
    help="Repeat for each feature.",
)
@click.option("--item", metavar="ID", help="The item to price, in a catalogue.")
@click.option("--price", type=float, help="The item's list price.")
@click.option("--unit-cost", type=float, help="The item's cost. [default: the last sent]")
@click.option("--min-price", type=float, help="The item's lowest price. [default: its cost]")
@click.option("--max-price", type=float, help="The item's highest price.")
@click.option(
    "--feature",
    "features",
    metavar="NAME=VALUE",
    multiple=True,
    callback=pairs,
    help="Repeat for each of the item's features.",
)
@click.option("--eligible", metavar="ARM", multiple=True, help="Repeat for each arm allowed.")
@click.option("--count", type=int, help="Ask for a slate of this many arms.")
@click.option("--force", metavar="ARM", help="Serve this arm, and learn nothing.")
@click.option("--request-id", help="A repeat with this id gets the same decision.")
@click.option("--id-only", is_flag=True, help="Print only the decision's id, for scripts.")
@json_option
@remote_options
def command(
    context: dict[str, str],
    features: dict[str, str],
    id_only: bool,
    as_json: bool,
    remote: Remote,
    **fields: object,
) -> None:
    """Ask for a decision. It counts like any other, unless it is forced.

    \b
    manyarms choose banner --unit ann
    manyarms choose prices --unit ann --item kettle --price 40 --unit-cost 18
    """
    value_of = partial(_feature_value, remote, str(fields["experiment"]))
    item = {"id": fields.pop("item")} | {name: fields.pop(name) for name in _ITEM_TERMS}
    item["features"] = {name: value_of("items", name, text) for name, text in features.items()}
    fields["item"] = item = without_empty(item)
    if item and not {"id", "price"} <= item.keys():
        raise click.UsageError("An item needs both --item and --price, which is its list price.")
    fields["context"] = {name: value_of("context", name, text) for name, text in context.items()}
    try:
        answer = remote.call("POST", "/choose", without_empty(fields))
    except exits.RefusedError as refusal:
        if not item and refusal.message.startswith("item:"):
            raise exits.RefusedError("This is a catalogue, so pass --item and --price.") from None
        raise
    if as_json:
        print_json(answer)
        return
    slots = answer.get("slate") or [answer]
    if id_only:
        click.echo("\n".join(slot["decision_id"] or "" for slot in slots))
    else:
        extras = [
            field
            for field in ("price", "payload")
            if any(slot.get(field) is not None for slot in slots)
        ]
        rows = [
            [
                slot["arm"],
                slot["decision_id"] or "-",
                answer["reason"],
                f"{slot['probability']:.3f}",
            ]
            + [json.dumps(slot.get(field), ensure_ascii=False) for field in extras]
            for slot in slots
        ]
        print_table(["arm", "decision_id", "reason", "probability", *extras], rows, names=3)
    if answer.get("unknown"):
        click.echo(printable(f"Skipped unknown arms: {', '.join(answer['unknown'])}"), err=True)
