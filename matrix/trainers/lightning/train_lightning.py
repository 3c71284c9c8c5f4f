"""Give Lightning's demo transformer to its command line."""

from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos import LightningTransformer

if __name__ == "__main__":
    # Without a logger every run has the same folder, and a restart would refuse to replace config.yaml.
    LightningCLI(LightningTransformer, save_config_kwargs={"overwrite": True})
