"""The W&B mirror and dashboard. They only read a run folder's trials; `docs/wandb.md` is their manual."""
