"""What the commands for the person on call do. They speak only to Temporal, and through it to the workers."""
