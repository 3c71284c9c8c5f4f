"""Under Trainer 4.46.2 each rank trains a model of its own, and the checkpoint holds only the first."""

import os
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def train(rank: int, directory: Path) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    torch.distributed.init_process_group("gloo", f"file://{directory}/rendezvous", rank=rank, world_size=2)
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    model = LlamaForCausalLM(config)
    data = [{"input_ids": [n % 8, n // 8, 2], "labels": [n % 8, n // 8, 2]} for n in range(64)]
    options = {"use_cpu": True, "ddp_backend": "gloo", "report_to": [], "learning_rate": 0.01}
    arguments = TrainingArguments(str(directory), max_steps=2, save_steps=2, **options)
    Trainer(model=model, args=arguments, train_dataset=data).train()
    torch.save(model.lm_head.weight.detach(), f"{directory}/rank-{rank}.pt")


if __name__ == "__main__":
    step, directory = sys.argv[1], Path(sys.argv[2]).resolve()
    if step == "save":
        directory.mkdir()
        torch.multiprocessing.spawn(train, (directory,), nprocs=2)
    else:
        loaded = load_file(f"{directory}/checkpoint-2/model.safetensors")["lm_head.weight"]
        for rank in (0, 1):
            assert loaded.equal(torch.load(f"{directory}/rank-{rank}.pt")), f"differs: the weights of rank {rank}"
