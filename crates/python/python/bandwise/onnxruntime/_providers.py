"""Checks the execution providers that a program asks for. The CPU's is the only one."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ._environment import CPU_PROVIDER

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


def provider_names(providers: Providers | None, options: ProviderOptions | None) -> list[str]:
    if providers is None:
        return []
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError(f"providers must be a list, but is {providers!r}")
    if options is not None and len(options) != len(providers):
        raise ValueError(f"there are {len(providers)} providers, but {len(options)} provider_options")

    names = []
    for provider in providers:
        match provider:
            case str(name) | (str(name), Mapping()):
                names.append(name)
            case _:
                raise ValueError(f"a provider must be a name, or a name with a dict of options, but is {provider!r}")
    return names


def warn_of_unavailable(names: Sequence[str]) -> None:
    for name in names:
        if name != CPU_PROVIDER:
            # Programs filter this warning by its first words.
            message = f"Specified provider '{name}' is not in available provider names. Bandwise runs on the CPU."
            warnings.warn(message, stacklevel=4)
