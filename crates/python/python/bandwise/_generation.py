"""Tokens from language and speech decoders."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, Self, Unpack

from . import _native, _options, _reports
from ._arrays import Array
from ._errors import InputError
from ._files import PathLike
from ._model import Model
from ._options import Options
from ._reports import Port

Finish = Literal["stop_token", "max_new_tokens", "context_full"]


class Tokens(Iterator[int]):
    """The tokens that continue a sequence. Each is computed when it is asked for, and is appended to it."""

    finish: Finish | None
    """Why the generation ended. It is known as soon as the last token has been given."""

    def __init__(self, sequence: _native.Sequence, options: _native.GenerateOptions, count: int) -> None:
        self._sequence = sequence
        self._options = options
        self._remaining = count
        self.finish = None

    def __next__(self) -> int:
        if self.finish is not None:
            raise StopIteration
        token, self.finish = self._sequence.next_token(self._options, self._remaining)
        if token is None:
            raise StopIteration
        self._remaining -= 1
        return token


class Sequence:
    """A sequence of tokens with its KV cache, from `Generator.start`. It serves one thread at a time."""

    def __init__(self, native: _native.Sequence) -> None:
        self._native = native

    @property
    def tokens(self) -> list[int]:
        """All tokens so far, whether they were pushed or generated."""
        return self._native.tokens()

    def generate(
        self,
        prompt: Iterable[int] = (),
        *,
        max_new_tokens: int = 256,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stop_tokens: Iterable[int] | None = None,
    ) -> Tokens:
        """Appends a prompt, and returns the tokens that follow. A later call goes on with the same cache.

        The default is greedy, unless `top_k` or `top_p` is given: the temperature is then 1.
        `stop_tokens` replaces the model's own.
        """
        if max_new_tokens < 0:
            raise InputError(f"max_new_tokens is {max_new_tokens}, but cannot be negative")
        if temperature is None:
            temperature = 0.0 if top_k is None and top_p is None else 1.0
        stops = None if stop_tokens is None else list(stop_tokens)
        options = _native.GenerateOptions(temperature, top_k, top_p, seed, stops)
        self.push(prompt)
        return Tokens(self._native, options, max_new_tokens)

    def push(self, tokens: Iterable[int]) -> None:
        """Appends tokens. The model runs on them when logits are next needed."""
        self._native.push(list(tokens))

    def logits(self) -> Array:
        """Gives the logits of the token that follows the sequence, for a search of your own."""
        return self._native.logits()

    def truncate(self, length: int) -> None:
        """Keeps only the first `length` tokens, and as much of the cache as the model allows."""
        self._native.truncate(length)

    def copy(self) -> Self:
        """Gives a sequence that goes on from here by itself, and shares the work done so far."""
        return type(self)(self._native.copy())

    __copy__ = copy


class Generator:
    """A decoder, from which any number of sequences start, on any threads.

    `path` is its ONNX file, with `config.json` or `genai_config.json` beside it. `Options` lists the
    keyword arguments.
    """

    context_length: int | None
    vocabulary_size: int | None
    start_token: int | None
    """The token with which the decoder of an encoder-decoder model starts."""
    stop_tokens: tuple[int, ...]
    constant_inputs: tuple[Port, ...]
    """The inputs that the generator cannot make, such as `encoder_hidden_states`."""

    def __init__(self, path: PathLike, **options: Unpack[Options]) -> None:
        self._native = _native.Generator(os.fspath(path), _options.to_native(options))
        self.context_length = self._native.context_length()
        self.vocabulary_size = self._native.vocabulary_size()
        self.start_token = self._native.start_token()
        self.stop_tokens = tuple(self._native.stop_tokens())
        self.constant_inputs = _reports.to_ports(self._native.constant_inputs())

    def start(self, inputs: Mapping[str, object] | None = None, *, encoder: Model | None = None) -> Sequence:
        """Starts an empty sequence.

        `inputs` are the constant inputs. With an `encoder` they are that model's, and the sequence
        attends to its result.
        """
        native_encoder = None if encoder is None else encoder._native
        return Sequence(self._native.start({} if inputs is None else inputs, native_encoder))
