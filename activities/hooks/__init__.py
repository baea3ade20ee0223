"""The hooks' own definitions: making, mending and removing them. Answering them is `activities.aws.hooks`."""
