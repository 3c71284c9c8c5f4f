"""On several CPU ranks, Trainer loads the optimizer onto "cpu:0", a device that torch.load does not know."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def run(rank: int, store: str, step: str, directory: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=8, **sizes))
    data = [{"input_ids": [n, 1, 2, 3], "labels": [n, 1, 2, 3]} for n in range(8)]
    arguments = TrainingArguments(directory, max_steps=2, save_steps=1, use_cpu=True, ddp_backend="gloo", report_to=[])
    trainer = Trainer(model=model, args=arguments, train_dataset=data)
    trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"file://{folder}/store", *sys.argv[1:]), 2, start_method="fork")
