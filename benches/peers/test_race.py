"""Tests the race's arithmetic on made-up samples. Run it with `python -m unittest discover benches/peers`."""

import contextlib
import io
import json
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import race
import report
import zoo
from samples import ENGINES, RUST_PEERS, Figures, Round, pool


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

    def test_the_rust_peers_have_a_table_of_their_own(self) -> None:
        rounds = [made_up_round(1, "unet", threads, our_ms=10) for threads in (1, 2)]
        rounds[0].figures["rten"] = Figures(run_ms=20, load_ms=1, peak_mib=70)
        rounds[0].figures["tract"] = Figures(run_ms=30, load_ms=1, peak_mib=80)
        rounds[1].figures["rten"] = Figures(run_ms=80, load_ms=1, peak_mib=75)
        rounds[1].absences["tract"] = "no threads"

        markdown = report.markdown(rounds, {"onnxruntime": "1.0", "openvino": "2.0", "rten": "3.0", "tract": "4.0"})

        self.assertIn("| unet | 1 | 10.0 | 20.0 | 30.0 | 2.00 | 3.00 | 10 | 70 | 80 |", markdown)
        self.assertIn("| unet | 2 | 10.0 | 80.0 | no threads | 8.00 | - | 10 | 75 | - |", markdown)
        self.assertIn("Against rten 3.0, in 2 of 2 rows: geometric mean 4.00×, worst 2.00×.", markdown)
        self.assertIn("Against tract 4.0, in 1 of 2 rows: geometric mean 3.00×, worst 3.00×.", markdown)
        # Though rten is faster than both, the faster peer is still one of the other two.
        self.assertIn("| unet | 1 | 10.0 | 60.0 | 90.0 | 6.00 |", markdown)


class RaceTest(unittest.TestCase):
    def test_integers_must_be_equal_and_zeros_agree(self) -> None:
        self.assertFalse(race.agrees(np.array([100_001]), np.array([100_000])))
        self.assertTrue(race.agrees(np.zeros(3), np.zeros(3)))

    def test_a_rust_peer_is_timed_only_where_it_is_right(self) -> None:
        def is_right(engine: str, folder: Path, _threads: int) -> bool:
            if engine == "rten" and folder.name == "odd":
                raise subprocess.CalledProcessError(1, "peer.py", stderr="unknown operator")
            return folder.name != "odd"

        self.enterContext(mock.patch("race.is_rust_peer_right", is_right))
        self.enterContext(mock.patch("race.measure", return_value=Figures(run_ms=5, load_ms=1, peak_mib=9)))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))

        cases: list[tuple[str, int, dict[str, str]]] = [
            ("plain", 1, {}),
            ("plain", 2, {"tract": "no threads"}),
            ("odd", 1, {"rten": "cannot run", "tract": "wrong output"}),
        ]
        for model, threads, absences in cases:
            [turn] = race.take_turns(Path("unused"), Path(model), threads, 1, round_count=1, rust_peers=RUST_PEERS)
            self.assertEqual(turn.absences, absences)
            self.assertEqual(set(turn.figures), {*ENGINES, *RUST_PEERS} - set(absences))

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
