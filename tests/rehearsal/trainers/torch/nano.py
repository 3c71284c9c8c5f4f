"""Train a model of characters in one flat script, on windows that the global generator picks."""

import argparse
import math
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

p = argparse.ArgumentParser()
p.add_argument("--out_dir", type=Path, required=True)
p.add_argument("--init_from", default="scratch", choices=["scratch", "resume"])
p.add_argument("--steps", type=int, default=1000000)
p.add_argument("--dropout", type=float, default=0.0)
p.add_argument("--flaw", default="none", choices=["none", "reseeded", "prefetched", "iter-num"])
cfg = p.parse_args()
block_size, batch_size, n_embd, eval_interval, warmup_iters = 8, 4, 16, 5, 12

cfg.out_dir.mkdir(parents=True, exist_ok=True)
torch.manual_seed(1337)
data = torch.tensor(list(" ".join(str(n * n) for n in range(400)).encode())) - 32


def get_batch():
    windows = torch.stack([data[i : i + block_size + 1] for i in torch.randint(len(data) - block_size, (batch_size,))])
    return windows[:, :-1], windows[:, 1:]


def get_lr(it):
    return 1e-2 * (it + 1) / warmup_iters if it < warmup_iters else 1e-2 * math.sqrt(warmup_iters / it)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(32, n_embd), nn.Embedding(block_size, n_embd)
        self.qkv, self.ln = nn.Linear(n_embd, 3 * n_embd), nn.LayerNorm(n_embd)
        self.drop, self.lm_head = nn.Dropout(cfg.dropout), nn.Linear(n_embd, 32, bias=False)
        self.wte.weight = self.lm_head.weight

    def forward(self, idx, targets):
        x = self.drop(self.wte(idx) + self.wpe(torch.arange(idx.size(1))))
        x = x + F.scaled_dot_product_attention(*self.qkv(x).chunk(3, dim=-1), is_causal=True)
        return F.cross_entropy(self.lm_head(self.ln(x)).flatten(0, 1), targets.flatten())


model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
iter_num = 0
X, Y = get_batch()
if cfg.init_from == "resume":
    ckpt = torch.load(cfg.out_dir / "ckpt.pt")
    model.load_state_dict(ckpt["model"])
    optimizer.load_state_dict(ckpt["optimizer"])
    iter_num = 0 if cfg.flaw == "iter-num" else ckpt["iter_num"]
    if cfg.flaw != "reseeded":
        torch.set_rng_state(ckpt["rng"])
        X, Y = get_batch() if cfg.flaw == "prefetched" else ckpt["next_batch"]

while iter_num < cfg.steps:
    for group in optimizer.param_groups:
        group["lr"] = get_lr(iter_num)
    loss = model(X, Y)
    X, Y = get_batch()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    iter_num += 1
    if iter_num % eval_interval == 0:
        model.eval()
        with torch.no_grad():
            val_loss = sum(model(*get_batch()).item() for _ in range(2)) / 2
        model.train()
        print(f"step {iter_num}: val loss {val_loss:.4f}")
        ckpt = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "iter_num": iter_num}
        torch.save({**ckpt, "rng": torch.get_rng_state(), "next_batch": (X, Y)}, cfg.out_dir / "ckpt.pt")
