"""Give Lightning's demo transformer to its command line."""

from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos import LightningTransformer

if __name__ == "__main__":
    LightningCLI(LightningTransformer)
