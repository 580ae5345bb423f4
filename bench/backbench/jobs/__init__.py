"""What each command does, from its options to its result. No job prints or exits."""
