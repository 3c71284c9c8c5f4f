precision: 32-true
data:
  class_path: litgpt.data.JSON
  init_args: {json_path: instructions.jsonl, val_split_fraction: 0.1, num_workers: 0}
train:
  global_batch_size: 8
  micro_batch_size: 4
  lr_warmup_steps: 2
  max_seq_length: 32
  max_steps: 20
  save_interval: 4
eval:
  final_validation: false
