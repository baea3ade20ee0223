"""Side effects that are safe to repeat, and the types that they take."""

import activities.aliases  # noqa: F401 - Importing it makes the import paths of earlier releases work.
