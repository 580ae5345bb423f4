"""Commands and their flags. Each imports its work late, so that `--help` stays quick."""
