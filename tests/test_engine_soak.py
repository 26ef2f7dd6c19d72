"""The long runs of the engine alone: many seeds, the largest message, planted bugs and fuzzing."""

import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT
from harness.files import TARGET_DIRECTORY

pytestmark = pytest.mark.soak

PLANTED = TARGET_DIRECTORY / "planted"
SIMULATION = ("--test", "simulation")
FUZZ_SECONDS = "600"

# Each is a file of rxe-core, a line of it, and what breaks it.
SIMULATED_BUGS = {
    "duplicate_atomic": (
        "qp/responder.rs",
        "_ => self.replies.answer_again(psn),",
        """_ => {
            let again = Packet { headers: *headers, payload: &[] };
            _ = Answer::execute(&again, qp.accessor, Access::REMOTE_ATOMIC, &env.keys);
            self.replies.answer_again(psn)
        }""",
    ),
    "psn_wrap": ("psn.rs", "wrapping_sub(earlier.0) & MASK", "wrapping_sub(earlier.0)"),
    "range_check": ("memory/mod.rs", "end <= self.length", "end <= self.length + 1"),
}
RACES = {
    "arming": ("queue/completion.rs", "fence(SeqCst);", ""),
    "falling_asleep": (
        "driving/handover.rs",
        "&& doorbell.is_rung()",
        "&& doorbell.is_rung() && false",
    ),
    "publishing": ("queue/ring.rs", "(old, new, AcqRel, Acquire)", "(old, new, Acquire, Acquire)"),
}


def cargo_test(*arguments, tree=ROOT, **environment):
    command = ["cargo", "test", "--locked", "--package", "rxe-core", *arguments]
    env = os.environ | environment
    result = subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True, check=False)
    print(result.stdout, result.stderr)
    return result.stdout


def broken_copy(file, line, replacement):
    """A copy of the workspace with one bug in it. Its path is fixed, so that builds are reused."""
    tree = PLANTED / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir(parents=True)
    for name in ("Cargo.toml", "Cargo.lock"):
        shutil.copy(ROOT / name, tree)
    for name in ("crates", "bench"):
        shutil.copytree(ROOT / name, tree / name, copy_function=shutil.copy)
    path = tree / "crates/rxe-core/src" / file
    source = path.read_text()
    assert line in source, f"{file} has changed, so this bug must be planted another way"
    path.write_text(source.replace(line, replacement))
    return tree


def test_a_hundred_thousand_seeds_agree_with_the_model():
    output = cargo_test(*SIMULATION, "--profile", "soak", "any_seed", RXE_SEEDS="100000")
    assert "ok. 2 passed" in output


def test_a_message_of_2_gib_arrives():
    assert "ok. 1 passed" in cargo_test(*SIMULATION, "--profile", "soak", "--", "--ignored")


@pytest.mark.parametrize("bug", SIMULATED_BUGS)
def test_the_simulation_finds_a_planted_bug_and_its_seed_replays_it(bug):
    tree = broken_copy(*SIMULATED_BUGS[bug])
    arguments = (*SIMULATION, "--target-dir", PLANTED / "build", "any_seed")
    found = re.search(r"replay: RXE_SEED=(\d+)", cargo_test(*arguments, tree=tree))
    assert found
    assert found[0] in cargo_test(*arguments, tree=tree, RXE_SEED=found[1])


@pytest.mark.parametrize("race", RACES)
def test_loom_finds_a_planted_race(race):
    arguments = ("--test", "loom", "--target-dir", PLANTED / "loom", "--", "--nocapture")
    tree = broken_copy(*RACES[race])
    assert "FAILED" in cargo_test(*arguments, tree=tree, RUSTFLAGS="--cfg loom")


@pytest.mark.parametrize("target", sorted(path.stem for path in ROOT.glob("fuzz/targets/*.rs")))
def test_ten_minutes_of_fuzzing_find_nothing(target):
    subprocess.run([ROOT / "fuzz/run", FUZZ_SECONDS, target], check=True)
