"""What happens, in what order, by when. Deterministic: no I/O, no clock but the workflow's."""

import activities.aliases  # noqa: F401 - Importing it makes the import paths of earlier releases work.
