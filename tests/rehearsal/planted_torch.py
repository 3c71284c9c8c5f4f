"""The torch trainers, the flaws that are planted in their resume, and the right answer for each.

The commands run in `trainers/torch`. `saved_at` counts the steps of one optimiser, also where there are two.
"""

# torchrun's own stores listen on every interface, so it meets in a file, and `loopback.py` serves the ranks.
TORCHRUN = (
    "GLOO_SOCKET_IFNAME=lo TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 torchrun --nnodes 1 --nproc-per-node {processes}"
    " --rdzv-backend c10d --rdzv-conf store_type=file --local-addr 127.0.0.1"
)
ZERO = TORCHRUN + " zero_engine.py {dir}"


def planted(kind, command, resume, saved_at, flaws, processes=1):
    """List a case for each of `flaws`, which maps a flaw, or "" for the twin, to what it loses."""
    cases = []
    for flaw, causes in flaws.items():
        start, lost = f"{command} --flaw {flaw}" if flaw else command, sorted(causes.split())
        answer = "no" if {"weights", "optimizer", "schedule"} & set(lost) else "care" if lost else "yes"
        case = {"kind": kind, "flaw": flaw, "start": start, "restart": f"{start} {resume}" if resume else None}
        cases.append(case | {"processes": processes, "answer": answer, "lost": lost, "saved_at": saved_at})
    return cases


# fmt: off
PLANTED = [
    *planted("plain", "python plain.py {dir}", "--resume", 5, {
        "": "", "buffers": "weights", "late-decay": "schedule", "average": "other", "best": "other"}),
    *planted("gan", "python gan.py --outf {dir}", None, 4, {
        "": "", "discriminator": "weights", "second-optimizer": "optimizer", "noise": "random",
        "wrong-name": "weights optimizer data random"}),
    *planted("accumulate", "python accumulate.py {dir}", "--load {checkpoint}", 4, {
        "": "", "rounded-weights": "weights", "warmup": "schedule", "micro-batches": "data",
        "warmup-and-micro-batches": "schedule data"}),
    *planted("compiled", "python compiled.py --workdir {dir}", None, 4, {
        "": "", "prefix": "weights", "dropout": "random"}),
    *planted("compiled-step", "python compiled.py --workdir {dir} --compile step", None, 4, {
        "": "", "momentum": "optimizer"}),
    *planted("loader", "python loader.py --save-dir {dir}", "--resume {checkpoint}", 4, {
        "": "", "epoch-again": "data", "shuffle": "data", "both-generators": "data random"}),
    *planted("threaded", "python threaded.py {dir}", None, 5, {
        "": "", "live-tensors": "weights optimizer", "live-optimizer": "optimizer"}),
    *planted("ddp", TORCHRUN + " ddp.py {dir}", None, 4, {
        "": "", "rank1-weights": "weights", "rank1-optimizer": "optimizer", "rank1-random": "random",
        "sampler": "data"}, processes=2),
    *planted("fsdp", TORCHRUN + " fsdp.py --dump-folder {dir}", None, 4, {
        "": "", "late-init": "weights", "empty-optimizer": "optimizer", "one-generator": "random"}, processes=2),
    # These two also resume rightly on one rank.
    *planted("ddp-any-ranks", TORCHRUN + " ddp.py {dir} --plain", None, 4, {"": ""}, processes=2),
    *planted("fsdp-any-ranks", TORCHRUN + " fsdp.py --dump-folder {dir} --dropout 0", None, 4, {"": ""}, processes=2),
    *planted("accelerate", "python accelerated.py --output_dir {dir}", "--resume_from_checkpoint {checkpoint}", 5, {
        "": "", "unprepared-scheduler": "schedule", "no-skip": "data", "seed-after-load": "random",
        "counter": "other"}),
    *planted("trainer", "python hf_trainer.py --output_dir {dir}", None, 4, {"": "", "no-rng-file": "random"}),
    *planted("trainer-no-dropout", "python hf_trainer.py --output_dir {dir} --dropout 0", None, 4, {
        "": "", "ignore-data-skip": "data", "only-model": "optimizer schedule",
        "from-pretrained": "optimizer schedule data"}),
    *planted("lora", "python lora_trainer.py --output_dir {dir}", None, 4, {
        "": "", "unsaved-norm": "weights", "default-beside-another": "weights"}),
    # The rate of the next step lies in the optimiser's state, and DeepSpeed's scheduler does not set it on a load.
    *planted("zero-2", ZERO + " --stage 2", None, 4, {
        "": "", "no-optimizer": "optimizer schedule", "no-scheduler": "schedule"}, processes=2),
    *planted("zero-3", ZERO + " --stage 3", None, 4, {"": ""}, processes=2),
    *planted("lightning", "python lit.py --root {dir}", "--ckpt_path {checkpoint}", 5, {
        "": "", "no-random-state": "random", "max-steps": "data", "init-on-start": "weights"}),
    *planted("lightning", "python lit.py --root {dir}", "--ckpt_path {checkpoint}", 3, {"mid-epoch": "data"}),
    *planted("nano", "python nano.py --out_dir {dir}", "--init_from resume", 5, {
        "": "", "reseeded": "data", "prefetched": "data", "iter-num": "schedule"}),
    *planted("nano-dropout", "python nano.py --out_dir {dir} --dropout 0.1", "--init_from resume", 5, {
        "": "", "reseeded": "data random"}),
]
# fmt: on
