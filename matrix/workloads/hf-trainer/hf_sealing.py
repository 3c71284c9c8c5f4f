"""Let Hugging Face's Trainer resume only from a checkpoint that is complete and undamaged. It needs sealing.py.

trainer.add_callback(SealEachCheckpoint())     # leave save_total_limit out, or let it keep at least 2
trainer.train(resume_from_checkpoint=newest_sealed(output_dir))     # when the job restarts
"""

from pathlib import Path
from typing import Any

import sealing
import torch.distributed as dist
from transformers import TrainerCallback


class SealEachCheckpoint(TrainerCallback):
    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if dist.is_initialized():
            dist.barrier()  # each rank writes its own random state
        if args.should_save:
            sealing.seal(Path(args.output_dir, f"checkpoint-{state.global_step}"))


def newest_sealed(output_dir: Any) -> str:
    return str(sealing.newest_folder(Path(output_dir), prefix="checkpoint-"))
