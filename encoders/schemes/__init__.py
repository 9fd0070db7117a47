"""Which labels a training row may see. A scheme decides that, and nothing else."""
