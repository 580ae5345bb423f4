"""Git and GitHub: the base of a branch, the results branch, and the pull request's comment."""
