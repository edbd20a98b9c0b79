"""`bandwise.Generator`, on the decoders of the crate `generate`, against NumPy's results for them."""

import json

import numpy as np
import pytest
from models import CRATES
from numpy.testing import assert_allclose

import bandwise

FIXTURES = CRATES / "generate/tests/fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
PROMPT = EXPECTED["prompt"]


@pytest.fixture(scope="module")
def generator() -> bandwise.Generator:
    return bandwise.Generator(FIXTURES / "separate.onnx")


def test_greedy_tokens(generator: bandwise.Generator) -> None:
    sequence = generator.start()
    tokens = sequence.generate(np.array(PROMPT), max_new_tokens=12)
    assert list(tokens) == EXPECTED["continuation"]
    assert tokens.finish == "max_new_tokens"
    assert sequence.tokens == PROMPT + EXPECTED["continuation"]
    assert list(sequence.generate(max_new_tokens=0)) == []


def test_a_stop_token_ends_the_generation(generator: bandwise.Generator) -> None:
    assert (generator.stop_tokens, generator.context_length) == ((1,), 700)
    tokens = generator.start().generate(PROMPT, stop_tokens=[EXPECTED["continuation"][2]])
    assert list(tokens) == EXPECTED["continuation"][:3]
    assert tokens.finish == "stop_token"


def test_a_search_of_the_callers_own(generator: bandwise.Generator) -> None:
    sequence = generator.start()
    sequence.push([*PROMPT, 5, 6])
    sequence.logits()
    branch = sequence.copy()
    branch.truncate(len(PROMPT))
    assert_allclose(branch.logits(), EXPECTED["logits"], atol=1e-4)
    assert sequence.tokens == [*PROMPT, 5, 6]


def test_draws_follow_the_seed(generator: bandwise.Generator) -> None:
    def draw(seed: int) -> list[int]:
        return list(generator.start().generate(PROMPT, max_new_tokens=20, temperature=5, seed=seed, stop_tokens=[]))

    assert draw(1) == draw(1) != draw(2)


def test_an_encoder_and_its_decoder() -> None:
    generator = bandwise.Generator(FIXTURES / "merged.onnx")
    sequence = generator.start({"input_ids": [PROMPT]}, encoder=bandwise.Model(FIXTURES / "encoder_model.onnx"))
    assert generator.start_token is not None
    tokens = sequence.generate([generator.start_token], max_new_tokens=12, stop_tokens=[])
    assert list(tokens) == EXPECTED["translation"]


def test_errors(generator: bandwise.Generator) -> None:
    with pytest.raises(bandwise.InputError, match="past the model's vocabulary"):
        generator.start().generate([1000])
    with pytest.raises(bandwise.InputError, match="top-p"):
        generator.start().generate(PROMPT, top_p=2)
    with pytest.raises(bandwise.ModelError, match="cannot generate"):
        bandwise.Generator(CRATES / "cli/tests/fixtures/gray.onnx")
