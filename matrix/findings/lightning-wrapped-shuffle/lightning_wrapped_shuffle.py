"""Before Lightning 2.0.3, two ranks that resume see the second epoch in another order than those that never stopped."""

import os
import sys
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.second_epoch: list[int] = []

    def training_step(self, samples: Any, _: int) -> Any:
        self.second_epoch += samples.tolist() if self.current_epoch else []
        return self.layer(samples[:, None].float()).mean()

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), 0.01)


def train(rank: int, step: str, directory: Path) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{directory}/{step}-rendezvous", rank=rank, world_size=2)
    lightning.seed_everything(7)
    saving = lightning.pytorch.callbacks.ModelCheckpoint(str(directory / step), "{epoch}", save_top_k=-1)
    options: dict[str, Any] = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "logger": False}
    trainer = lightning.Trainer(max_epochs=2, callbacks=[saving], plugins=[LightningEnvironment()], **options)
    resumed = str(directory / "save/epoch=0.ckpt") if step == "load" else None
    trainer.fit(model := Model(), torch.utils.data.DataLoader(range(16), 4, shuffle=True), ckpt_path=resumed)
    (directory / f"{step}-{rank}.txt").write_text(str(model.second_epoch))


if __name__ == "__main__":
    step, directory = sys.argv[1], Path(sys.argv[2]).resolve()
    directory.mkdir(exist_ok=True)
    torch.multiprocessing.spawn(train, (step, directory), nprocs=2)
    before, after = ((directory / f"{each}-0.txt").read_text() for each in ("save", step))
    assert after == before, f"differs: rank 0 saw {after}, and without a stop {before}"
