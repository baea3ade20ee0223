"""The checks of `doctor`, a file for each subject. None of them changes anything."""
