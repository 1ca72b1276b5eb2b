"""From the files of a run or a sweep to findings."""
