"""Run the model of model_across in torch."""

from typing import Any

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.conv = nn.Conv1d(8, 8, 3, padding=1)
        self.norm = nn.LayerNorm(8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.dense = nn.Linear(8, 8)

    def forward(self, tokens: Any) -> Any:
        x = self.norm(self.conv(self.embed(torch.tensor(tokens)).transpose(1, 2)).transpose(1, 2))
        return self.dense(x + self.attention(x, x, x)[0]).detach().numpy()


def export(tokens: Any) -> tuple[dict[str, Any], Any]:
    torch.manual_seed(0)
    model = Model()
    for parameter in model.parameters():  # the defaults of 0 and 1 would hide a mix-up
        nn.init.normal_(parameter, 0, 0.4)
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}, model(tokens)


def run(weights: dict[str, Any], tokens: Any) -> Any:
    model = Model()
    model.load_state_dict({name: torch.tensor(array.copy()) for name, array in weights.items()})
    return model(tokens)
