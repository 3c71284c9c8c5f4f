seed_everything: 0
model:
  vocab_size: 100
optimizer:
  class_path: torch.optim.AdamW
lr_scheduler:
  class_path: torch.optim.lr_scheduler.ExponentialLR
  init_args: {gamma: 0.9}
trainer:
  accelerator: cpu
  max_steps: 20
  logger: false
  enable_progress_bar: false
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {every_n_train_steps: 4, save_top_k: -1, filename: "{step}"}
