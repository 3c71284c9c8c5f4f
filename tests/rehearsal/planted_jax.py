"""These are the right answers for the trainers in trainers/jax_family, which is where their commands run."""


def _planted(kind, start, resume, flaws, *, saved_at, devices=1):
    """List the flawless twin and each flaw. A trainer with no `resume` arguments finds its checkpoint by itself."""
    for flaw, (answer, *lost) in {"": ("yes",), **flaws}.items():
        command = f"{start} --flaw {flaw}" if flaw else start
        yield {
            "kind": kind,
            "flaw": flaw,
            "start": command,
            "restart": f"{command} {resume}" if resume else None,
            "devices": devices,
            "answer": answer,
            "lost": sorted(lost),
            "saved_at": saved_at,
        }


PLANTED = [
    *_planted(
        "linen",
        "python linen_classifier.py --workdir {dir}",
        None,
        {
            "batch_stats": ("no", "weights"),
            "ema_params": ("care", "other"),
            # The schedule's own counter is lost with the optimiser's state, which is the one cause.
            "opt_state": ("no", "optimizer"),
            "dropout_key": ("care", "random"),
        },
        # A manager with no checkpoint yet saves when it is first asked, whatever its interval.
        saved_at=1,
    ),
    *_planted(
        "linen-sharded",
        "python linen_sharded.py {dir}",
        None,
        {
            "half-precision": ("no", "weights"),
            "fresh-momentum": ("no", "optimizer"),
            "stream-rewound": ("care", "data"),
        },
        # It also saves before its first step.
        saved_at=5,
        devices=4,
    ),
    *_planted(
        "linen-msgpack",
        "python linen_msgpack.py {dir}",
        "--resume",
        {
            # Every array comes back, and only a constant within the compiled update is another.
            "warmup-skipped": ("no", "schedule"),
            "warmup-again": ("no", "schedule"),
            "batch-repeated": ("care", "data"),
            "mean-loss-reset": ("care", "other"),
        },
        saved_at=4,
    ),
    *_planted(
        "nnx",
        "python nnx_mlp.py --output-dir {dir}",
        "--restore-from {checkpoint}",
        {"no-rng-state": ("care", "random"), "no-optimizer": ("no", "optimizer"), "no-metrics": ("care", "other")},
        saved_at=5,
    ),
    *_planted(
        "equinox",
        "python equinox_denoiser.py {dir}",
        "--load {checkpoint}",
        {
            "model": ("no", "weights"),
            "opt-state": ("no", "optimizer"),
            "key": ("care", "random"),
            "generator": ("care", "data"),
        },
        saved_at=4,
    ),
    *_planted(
        "pmap",
        "python pmap_replicas.py --output_dir {dir}",
        None,
        {
            "optimizer-rebuilt": ("no", "optimizer"),
            # The first device goes on with the right key, and only the others do not.
            "keys-unreplicated": ("care", "random"),
            "epoch-restarted": ("care", "data"),
        },
        saved_at=5,
        devices=2,
    ),
    *_planted(
        "bare-jax",
        "python bare_adam.py {dir}",
        None,
        {
            # It finds no checkpoint, so all that it has starts anew.
            "wrong-pattern": ("no", "data", "optimizer", "schedule", "weights"),
            "decay-restarted": ("no", "schedule"),
            "count-reset": ("no", "optimizer"),
            "second-moment-only": ("no", "optimizer"),
        },
        saved_at=5,
    ),
    *_planted(
        "keras",
        "python keras_fit.py {dir}",
        None,
        {
            "dropout-seed": ("care", "random"),
            "builtin-shuffle": ("care", "data"),
            "unbuilt-optimizer": ("no", "optimizer"),
            "initial-epoch": ("no", "data", "schedule"),
        },
        saved_at=5,
    ),
]
