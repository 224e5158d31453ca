"""A policy on the command line: `ucb`, `ucb:delta=1e-6,sigma=0.5`, or its JSON."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import pairs

if TYPE_CHECKING:
    from policies.core.base import Policy


@dataclass(frozen=True)
class PolicySpec:
    """A policy as it was typed. Its parameters are checked when it is built."""

    label: str
    kind: type["Policy"]
    parameters: dict[str, Any]

    def build(self, **defaults: object) -> "Policy":
        """`defaults` fill in the parameters that this policy has and that were not given."""
        from pydantic import ValidationError

        known = {name: x for name, x in defaults.items() if name in self.kind.model_fields}
        try:
            return self.kind.model_validate(known | self.parameters)
        except ValidationError as refusal:
            error = refusal.errors()[0]
            cause = error["msg"].removeprefix("Value error, ")
            if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
                cause = f"no such parameter; it takes {', '.join(self.kind.model_fields) or 'none'}"
            field = ".".join(map(str, error["loc"]))
            raise click.UsageError(f"{self.kind.name}: {field}: {cause}") from None


class PolicyType(click.ParamType[PolicySpec]):
    """The type of a `--policy` option."""

    name = "policy"

    def convert(self, value: Any, param: Any, ctx: Any) -> PolicySpec:
        from policies.core.registry import policy_named

        try:
            if value.lstrip().startswith("{"):
                parameters = json.loads(value)
                name = label = str(parameters.pop("name", ""))
            else:
                label, (name, _, rest) = value, value.partition(":")
                parameters = pairs(ctx, param, [p.strip() for p in rest.split(",") if p.strip()])
            return PolicySpec(label, policy_named(name), parameters)
        except ValueError as error:
            self.fail(str(error), param, ctx)
