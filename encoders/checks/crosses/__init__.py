"""The search for crosses that tell more about a target than their parts do."""
