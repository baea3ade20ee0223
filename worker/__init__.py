"""The process: settings, queue intake, the Temporal worker, health and the command line."""

import activities.aliases  # noqa: F401 - Importing it makes the import paths of earlier releases work.
