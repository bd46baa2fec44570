"""The methods' own options, as flags. They are read from the methods, so a new one needs no change here."""

from typing import Any, Literal, get_args, get_origin, get_type_hints

import click

from edgeood.cli import parsing
from edgeood.cli.reporting import one_message_for_a_failure
from edgeood.options import flag


class CommandWithMethodOptions(parsing.Command):
    """The methods are imported only when such a command is used, which keeps `edgeood --help` quick."""

    _has_them = False

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._has_them:
            self._has_them = True
            with one_message_for_a_failure():
                self.params += _method_options()
        return super().get_params(ctx)


def _method_options() -> list[click.Parameter]:
    from edgeood.scores import METHODS, owners_of

    options: dict[str, click.Parameter] = {}
    for method in METHODS.values():
        types, defaults = get_type_hints(method.Parameters), method.Parameters()
        for name, text in method.Parameters.options().items():
            default = getattr(defaults, name)
            text = f"{', '.join(owners_of(name))}: {text}" + (f" Default: {default}." if default else "")
            options[name] = click.Option([flag(name)], default=None, help=text, **_kind(types[name]))
    return list(options.values())


def _kind(annotation: Any) -> dict[str, Any]:
    if annotation is bool:
        return {"is_flag": True}
    if get_origin(annotation) is Literal:
        return {"type": click.Choice(get_args(annotation))}
    return {"type": (*get_args(annotation), annotation)[0]}  # float, of `float | None`
