"""`check` is right about the folders that DeepSpeed itself wrote: what it says of each is compared with a real load."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from compat.checkpoints.files import DamageError
from compat.checkpoints.resize import at_world_size
from compat.engine.evaluate import Evaluator
from compat.processes.pool import Pool
from compat.stacks.catalog import named_stacks, with_libraries
from compat.stacks.environments import prepare
from compat.subjects.scenario import scenario_run
from tests.checkpoints.flows import whole

pytestmark = [pytest.mark.slow, pytest.mark.costly]
STACK, TRAINER = "torch2.13", "workloads/deepspeed/deepspeed_trainer.py"


@pytest.fixture(scope="module")
def environment():
    return prepare(with_libraries(named_stacks()[STACK], ["deepspeed"]), print)


@pytest.fixture(scope="module")
def evaluator(environment):
    with Pool(120, 4) as pool:
        yield Evaluator(pool, {STACK: environment})


class Saved:
    """This is a checkpoint that the workload's trainer saved on two ranks."""

    def __init__(self, evaluator, stage, folder):
        self.evaluator, self.stage = evaluator, (("stage", stage),)
        ending = evaluator.ending(self.run(2).save_history(STACK))
        assert ending.saved, ending.outcome.detail
        self.checkpoint = replace(ending.saved, path=shutil.copytree(ending.saved.path, folder))

    def run(self, ranks, *more):
        return scenario_run("deepspeed", TRAINER, "2x1", f"{ranks}x1", self.stage, (*self.stage, *more))

    def resumes(self, ranks, *more):
        outcome = self.evaluator.ending(self.run(ranks, *more).load_history(self.checkpoint, STACK)).outcome
        assert outcome.verdict in ("pass", "load-error", "corrupt"), outcome.detail
        return outcome.verdict == "pass"


def each_loss_is_named(checkpoint, files):
    assert files
    for file in files:
        data = file.read_bytes()
        for harm in (lambda path: os.truncate(path, path.stat().st_size // 2), os.remove):
            harm(file)
            with pytest.raises(DamageError, match="model_states" if "model_states" in file.name else file.name):
                whole(checkpoint)
        file.write_bytes(data)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_a_zero_checkpoint_needs_every_file_and_its_own_world_size(evaluator, tmp_path, stage):
    saved = Saved(evaluator, stage, run := tmp_path / "run")
    found = whole(run)
    assert "it is from DeepSpeed, on 2 data-parallel by 1 model-parallel rank" in found.notes
    for ranks in (1, 2, 4):
        fits, lines = at_world_size(found, ranks)
        assert fits == saved.resumes(ranks) == (ranks == 2)
        assert ("ds_to_universal.py" in lines[1]) == (not fits)
    each_loss_is_named(run, [run / "latest", *run.glob("global_step3/*")])
    (run / "global_step3/zero_pp_rank_1_mp_rank_00_optim_states.pt").unlink()
    assert not saved.resumes(2)


@pytest.mark.parametrize("stage", [2, 3])
def test_a_universal_checkpoint_needs_every_file_and_fits_any_world_size(environment, evaluator, tmp_path, stage):
    saved = Saved(evaluator, stage, run := tmp_path / "run")
    command = [environment.interpreter, "-m", "deepspeed.checkpoint.ds_to_universal", "--inject_missing_state"]
    command += ["--num_extract_workers=1", "--num_merge_workers=1", f"--input_folder={run}/global_step3"]
    variables = os.environ | {"DS_ACCELERATOR": "cpu", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    subprocess.run([*command, f"--output_folder={run}/universal"], env=variables, check=True)
    for ranks in (1, 4):
        assert at_world_size(whole(run / "universal"), ranks)[0] and saved.resumes(ranks, ("universal", True))
    assert "give that tag's path" in at_world_size(whole(run), 4)[1][1]
    each_loss_is_named(run / "universal", list(run.glob("universal/**/*.pt")))
    (run / "latest").unlink()
    assert whole(run).base == run / "universal"
    shutil.rmtree(run / "universal/zero/1.bias")
    with pytest.raises(DamageError, match=r"1\.bias/fp32\.pt and \d others are missing"):
        whole(run)
    assert not saved.resumes(1, ("universal", True))
