"""Checks the workload of arriving requests against queueing theory, and against MLPerf LoadGen."""
