"""What a run leaves: agent files, checkpoints, metrics and progress."""
