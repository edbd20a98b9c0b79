"""Tests the race's arithmetic on made-up samples. Run it with `python -m unittest discover benches/peers`."""

import contextlib
import io
import json
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import race
import report
import zoo
from samples import Figures, Round, pool


def made_up_round(race_number: int, model: str, threads: int, our_ms: float) -> Round:
    """Makes a round in which the faster peer takes 60 ms, and the other is the leaner."""
    figures = {
        "bandwise": Figures(run_ms=our_ms, load_ms=1, peak_mib=our_ms),
        "onnxruntime": Figures(run_ms=60, load_ms=2, peak_mib=300),
        "openvino": Figures(run_ms=90, load_ms=3, peak_mib=200),
    }
    return Round(race_number, model, threads, figures)


class ReportTest(unittest.TestCase):
    def test_a_figure_is_the_median_of_all_rounds_of_all_races(self) -> None:
        # The best race's median is 11, the median of the races' medians is 21, and the mean is 36.
        times_by_race = {1: [10, 11, 30], 2: [20, 21, 40], 3: [50, 60, 82]}
        rounds = [made_up_round(number, "unet", 1, ms) for number, times in times_by_race.items() for ms in times]

        markdown = report.markdown(rounds, {"onnxruntime": "1.0", "openvino": "2.0"})

        self.assertIn("| unet | 1 | 30.0 | 60.0 | 90.0 | 2.00 | 0.73 to 6.00 |", markdown)
        self.assertIn("| unet | 1 | 30 | 300 | 200 | 1 | 2 | 3 |", markdown)
        self.assertIn("mean 2.00×, worst 2.00×. Each figure is the median of 9 rounds, from 3 races.", markdown)

    def test_the_readme_has_a_row_for_each_model_with_the_fastest_first(self) -> None:
        rounds = [
            made_up_round(1, "other", 1, our_ms=120),
            made_up_round(1, "other", 2, our_ms=60),
            made_up_round(1, "resnet18", 1, our_ms=30),
            made_up_round(1, "resnet18", 2, our_ms=20),
        ]
        expected = [
            "| Model | Speed, 1 thread | Speed, 2 threads | Peak memory, 1 thread | The leaner peer's |",
            "| --- | ---: | ---: | ---: | ---: |",
            "| ResNet-18 | 2.00× | 3.00× | 30 MiB | 200 MiB |",
            "| other | 0.50× | 1.00× | 120 MiB | 200 MiB |",
        ]
        self.assertEqual(report.readme_table(pool(rounds)).splitlines(), expected)


class RaceTest(unittest.TestCase):
    def test_integers_must_be_equal_and_zeros_agree(self) -> None:
        self.assertFalse(race.agrees(np.array([100_001]), np.array([100_000])))
        self.assertTrue(race.agrees(np.zeros(3), np.zeros(3)))

    def test_every_round_of_every_right_model_in_a_folder_is_kept(self) -> None:
        scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for model in ("custom", "unet", "wrong", "incomplete"):
            (scratch / model).mkdir()
            for file in zoo.MODEL_FILES:
                (scratch / model / file).touch()
        (scratch / "incomplete/expected.npz").unlink()

        command = ["race.py", "--bandwise=unused", f"--models={scratch}", "--no-export", "--races=2", "--rounds=3"]
        command += ["--threads=1", f"--samples={scratch}/samples.json", f"--svg={scratch}/race.svg"]
        self.enterContext(mock.patch("sys.argv", command))
        self.enterContext(mock.patch("race.version", return_value="1.0"))
        self.enterContext(mock.patch("race.is_right", lambda _, folder: folder.name != "wrong"))
        self.enterContext(mock.patch("race.measure", return_value=Figures(run_ms=5, load_ms=1, peak_mib=9)))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        printed = self.enterContext(contextlib.redirect_stdout(io.StringIO()))

        with self.assertRaisesRegex(SystemExit, "^wrong: Bandwise's output differs"):
            race.main()

        saved = json.loads((scratch / "samples.json").read_text(encoding="utf-8"))
        self.assertEqual([turn["model"] for turn in saved], (["unet"] * 3 + ["custom"] * 3) * 2)
        self.assertIn("the median of 6 rounds, from 2 races", printed.getvalue())
        self.assertIn("1.00× · 5.0 ms", (scratch / "race.svg").read_text(encoding="utf-8"))
