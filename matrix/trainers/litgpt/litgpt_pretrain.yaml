model_config: {name: tiny, block_size: 32, padded_vocab_size: 100, n_layer: 1, n_head: 2, n_embd: 32}
tokenizer_dir: model
precision: 32-true
logger_name: csv
data:
  class_path: litgpt.data.TextFiles
  init_args: {train_data_path: texts, num_workers: 1}
train:
  global_batch_size: 8
  micro_batch_size: 4
  lr_warmup_steps: 2
  max_tokens: 5120 # 20 steps
  save_interval: 4
eval:
  final_validation: false
